"""From a study file to validated objects."""
