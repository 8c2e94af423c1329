"""Simulated devices on loopback sockets, their physics and their faults."""
