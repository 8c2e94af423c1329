"""The rules by which a campaign decides, and their order."""
