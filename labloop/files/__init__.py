"""Readers of decays, spectra and tables."""
