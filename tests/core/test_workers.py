import os
import sys
import threading
from types import ModuleType

import numpy as np
import pytest

from labloop.core import workers
from labloop.models.function import RESULT, FunctionModel
from labloop.models.readings import columns_of


@pytest.mark.parametrize(
    ("worth_s", "held", "is_shared"),
    [(1e6, None, False), (0.0, None, True), (0.0, threading.Lock(), False)],
    ids=["quick", "slow", "cannot be sent"],
)
def test_only_slow_work_that_can_be_sent_is_shared(monkeypatch, worth_s, held, is_shared):
    monkeypatch.setattr(workers, "_WORTH_SHARING_S", worth_s)
    found = workers.Workers(2).map_if_slow(lambda k: (k, os.getpid(), bool(held)), range(4))
    items, pids, _ = zip(*found, strict=True)
    assert items == (0, 1, 2, 3)
    assert (set(pids) != {os.getpid()}) == is_shared


@pytest.mark.parametrize(("jobs", "n_items"), [(1, 5), (2, 0), (2, 53)])
def test_chunks_give_every_result_in_order(jobs, n_items):
    found = workers.Workers(jobs).map_in_chunks(str, range(n_items))
    assert list(found) == [str(k) for k in range(n_items)]


@pytest.mark.parametrize("obstacle", ["a lock", "a module that only this process has"])
def test_a_slow_model_that_cannot_be_sent_runs_in_this_process(obstacle, monkeypatch):
    module = ModuleType("made_at_run_time")
    lock = threading.Lock() if obstacle == "a lock" else None

    def line(x, a):
        return a * x + 0 * bool(lock)

    if not lock:
        line.__module__, line.__qualname__, module.line = module.__name__, "line", line
        monkeypatch.setitem(sys.modules, module.__name__, module)
    model = FunctionModel(line, ("a",), frozenset("x"), 1, workers.Workers(2), seconds_each=1.0)
    columns, _ = columns_of([{"x": 2.0}], ("x",))
    found = model.bind({"a": np.arange(3.0)}, frozenset([RESULT]), False)(columns)
    assert found[RESULT].ravel().tolist() == [0, 2, 4]
