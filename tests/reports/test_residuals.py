import numpy as np
import pytest

import labloop
from labloop.reports.plots.readings import Readings, time_figure
from labloop.reports.results import open_results
from tests.campaign.studies import write


def test_residuals_are_drawn_against_time_but_not_those_of_a_table(tmp_path):
    run = tmp_path / "run"
    (tmp_path / "rows.csv").write_text("x,value\n0,0\n1,1.5\n2,3\n3,4.5\n")
    labloop.suggest(write(tmp_path), run, seed=0)
    labloop.tell(run, file=tmp_path / "rows.csv")
    with open_results(run) as results:
        assert time_figure(results, Readings(results)) is None
        assert "assumed to be independent" in next(results.presenter.trust()).text
    for value in (0.1, 0.2, 0.3):
        labloop.tell(run, {"x": 0}, value)
    with open_results(run) as results:
        dots = time_figure(results, Readings(results)).axes[0].lines[0]
        assert dots.get_xydata() == pytest.approx(np.array([[5, 0.5], [6, 1.0], [7, 1.5]]))
        assert "include possible correlation and drift" in next(results.presenter.trust()).text
