"""Posteriors, evidence and checks on them."""
