"""The campaign, and everything that runs it."""
