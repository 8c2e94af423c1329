"""Connections, device drivers, and the spectrometer that is made of the devices."""
