"""How other processes find a running run, follow its events and send it commands."""
