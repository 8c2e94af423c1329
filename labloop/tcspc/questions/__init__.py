"""Questions about a series: of cuvettes, wavelengths, polariser angles or temperatures."""
