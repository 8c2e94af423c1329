import csv
import warnings

import numpy as np
import pytest

import labloop
from tests.reports.runs import FORMULA, HTML, WORDS, make_run
from tests.tcspc.readers.pairs import read_pair


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def exported(lines, tmp_path_factory):
    return labloop.export(lines, tmp_path_factory.mktemp("export"))[0].parent


def test_every_measurement_is_exported_and_only_sound_ones_are_fitted(exported):
    measurements = rows_of(exported / "measurements.csv")
    assert [float(row["value"]) for row in measurements] == [1.2, 4.6, 700, 13.3, 16.8, 21.4]
    assert [bool(row["left_out"]) for row in measurements] == [False, False, True] + [False] * 3
    assert "700" not in {row["value"] for row in rows_of(exported / "fits.csv")}


def test_parameters_and_residuals_match_the_exact_posterior(exported):
    fits = [row for row in rows_of(exported / "fits.csv") if row["hypothesis"] == HTML]
    x, y, residuals = np.array(
        [[row[k] for row in fits] for k in ("x", "value", "residual")], float
    )
    design = np.column_stack([np.ones_like(x), x])
    covariance = np.linalg.inv(design.T @ design / 0.25 + np.eye(2) / 9)
    mean, sd = covariance @ design.T @ y / 0.25, np.sqrt(np.diag(covariance))
    rows = [row for row in rows_of(exported / "parameters.csv") if row["hypothesis"] == HTML]
    assert np.abs([float(row["mean"]) for row in rows] - mean) / sd == pytest.approx(0, abs=0.3)
    assert [float(row["sd"]) for row in rows] == pytest.approx(sd, rel=0.25)
    assert residuals == pytest.approx((y - design @ mean) / 0.5, abs=0.2)


@pytest.mark.parametrize("separator", [",", ";"])
def test_no_cell_is_a_formula(exported, separator):
    cells = [
        cell.strip('" ')
        for path in exported.glob("*.csv")
        for row in csv.reader(path.read_text("utf-8-sig").splitlines(), delimiter=separator)
        for cell in row
    ]
    assert any("1+1" in cell for cell in cells)
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]


def test_arviz_opens_the_posteriors(exported, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arviz = pytest.importorskip("arviz")
    files = {arviz.from_netcdf(p).posterior.attrs["hypothesis"]: p for p in exported.glob("*.nc")}
    assert set(files) == {HTML, FORMULA}
    data = arviz.from_netcdf(files[HTML])
    assert arviz.summary(data, kind="stats").loc["b", "mean"] == pytest.approx(2.03, abs=0.05)
    assert float(data.prior["b"].std()) == pytest.approx(3, rel=0.1)

    paths = labloop.export(make_run(tmp_path, WORDS))
    target = arviz.from_netcdf(paths[-1]).posterior["a_2_b"]
    assert target.attrs["long_name"] == "a / 2 - b"


def test_exported_decays_are_the_journals_and_can_be_read_again(decays, tmp_path):
    labloop.export(decays, tmp_path)
    with labloop.Journal(decays) as journal:
        first, _, last = (each.values for each in journal.measurements())
    decay, _ = read_pair(tmp_path / "counts.csv", tmp_path / "irf.csv", column="measurement 3")
    assert np.array_equal(decay.counts, last) and decay.bin_width_ns == pytest.approx(50 / 512)
    assert rows_of(tmp_path / "measurements.csv")[1]["left_out"].startswith("interrupted")

    (index,) = rows_of(tmp_path / "fits.csv")
    rows = rows_of(tmp_path / index["file"])
    time_ns, counts, fit, residuals = np.array(
        [[row[k] for row in rows] for k in ("time_ns", "counts", "single fit", "single residual")],
        float,
    )
    assert np.array_equal(counts, (first + last)[(time_ns / decay.bin_width_ns).astype(int)])
    assert fit.sum() == pytest.approx(counts.sum(), rel=0.01)
    assert np.mean(residuals**2) == pytest.approx(float(index["single chi2 per bin"]), rel=1e-3)
    assert index["sample"] == "'=1+1;'@x"
