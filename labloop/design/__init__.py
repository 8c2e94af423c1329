"""Utilities, their estimators and the search over settings."""
