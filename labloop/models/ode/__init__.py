"""Differential equations, solved for whole populations of parameters at once."""
