import numpy as np
import pytest

from labloop.core.measurement import Measurement
from labloop.study.data.repeats import find_repeats
from labloop.study.data.rows import ROW

XS = np.geomspace(0.01, 20, 6).repeat(4)


def plate(values, spelling=".17g", wells=range(24), labelled=True):
    return [
        Measurement(
            {"x": float(f"{XS[well]:.4g}")},
            np.array([float(format(values[well], spelling))]),
            details={ROW: {"line": line, "columns": {"well": f"A{well}"} if labelled else {}}},
        )
        for line, well in enumerate(wells)
    ]


def readings(seed):
    return 0.5 * XS / (0.1 + XS) + np.random.default_rng(seed).normal(0, 0.025, 24)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("spelling", [".4f", ".2f", ".2e"])
def test_a_rounded_copy_is_a_repeat_and_a_fresh_plate_is_not(seed, spelling):
    exact, rounded = plate(readings(seed)), plate(readings(seed), spelling)
    assert len(find_repeats(rounded[::-1], [exact]).certain) == 24
    assert len(find_repeats(exact, [rounded]).certain) == 24
    fresh = plate(readings(seed + 100), spelling)
    repeats = find_repeats(fresh, [rounded])
    assert not repeats.certain and not repeats.are_most_of(fresh)


@pytest.mark.parametrize("labelled", [True, False])
def test_files_that_overlap_share_their_wells(labelled):
    first, second = (plate(readings(0), ".3f", w, labelled) for w in (range(12), range(8, 24)))
    repeats = find_repeats(second, [first])
    assert set(repeats.certain if labelled else repeats.possible) == {0, 1, 2, 3}
    assert not (repeats.possible if labelled else repeats.certain)


def counted(values):
    details = ({ROW: {"line": line, "columns": {"well": f"A{line}"}}} for line in range(200))
    return [Measurement({"x": 1.0}, np.array([float(v)]), details=next(details)) for v in values]


@pytest.mark.parametrize(("trials", "chance"), [(1, 0.5), (1, 0.99), (5, 0.9), (1000, 0.9999)])
def test_new_counts_are_never_taken_for_old_ones(trials, chance):
    rng = np.random.default_rng(0)
    tables = [counted(rng.binomial(trials, chance, n)) for n in (3, 6, 20, 20, 20, 40, 3)]
    for index, rows in enumerate(tables):
        repeats = find_repeats(rows, tables[:index])
        assert not repeats.certain and not repeats.possible


def test_a_table_of_varied_counts_is_recognised():
    rows = counted(np.random.default_rng(0).poisson(30, 24))
    assert len(find_repeats(rows, [rows]).certain) == 24
