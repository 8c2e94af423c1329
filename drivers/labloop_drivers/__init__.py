"""Transports, devices and the spectrometer that composes them."""
