"""Studies that are built from Python objects, and what a run can keep of those."""
