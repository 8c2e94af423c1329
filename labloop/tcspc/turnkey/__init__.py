"""A spectrometer that a person operates, and the files that it saves."""
