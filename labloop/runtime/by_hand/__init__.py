"""Runs whose measurements are made by a person, and told."""
