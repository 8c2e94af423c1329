"""A model and a mock instrument, as a user would write them in a notebook."""

import threading

import numpy as np
from scipy import stats

import labloop

OFFSET = 0.1


def decay(t, k):
    return OFFSET + np.exp(-k * t)


class Uncopyable:
    def __init__(self, offset=OFFSET):
        self.offset = offset

    def __call__(self, t, k):
        return self.offset + np.exp(-k * t)


class Lamp:
    """Calls `upset` with the light on, in the measurement of number `at`."""

    def __init__(self, upset=None, at=2):
        self.on, self.calls, self.threads = True, 0, set()
        self.went_off = threading.Event()
        self._upset, self._at = upset, at
        self._lock = threading.Lock()  # Which nothing can pickle.

    def measure(self, t):
        self.on = True
        self.went_off.clear()
        self.calls += 1
        self.threads.add(threading.current_thread())
        if self._upset and self.calls == self._at:
            self._upset(self)
        return decay(t, 0.4) + 0.02 * np.sin(1e4 * t)

    def make_safe(self):
        self.on = False
        self.went_off.set()


def study_of(function=decay, most=4, prior=None, **tables):
    priors = {"k": prior or stats.loguniform(0.01, 10)}
    return labloop.build_study(
        design={"t": {"min": 0, "max": 10}},
        hypotheses={"decay": {"function": function, "noise": "normal(0.05)", "priors": priors}},
        stop={"max_measurements": most},
        inference={"particles": 200, "jobs": 1},
        **tables,
    )
