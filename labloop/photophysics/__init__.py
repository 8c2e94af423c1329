"""Decays, FRET and instrument effects, as hypotheses and a noise model."""
