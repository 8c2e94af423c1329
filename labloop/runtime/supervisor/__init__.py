"""The processes of a run.

The supervisor starts a watchdog. The watchdog starts the worker, which measures and computes, and
a backup process (the rescuer), which makes the instrument safe if the worker cannot.
"""
