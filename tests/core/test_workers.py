import os
import threading

import pytest

from labloop.core import workers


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
