"""What an instrument is, and how labloop finds one."""
