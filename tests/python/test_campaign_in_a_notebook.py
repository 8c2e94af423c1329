"""A campaign's DataFrames, plots and printed form, and what it says to a wrong argument."""

import io
import re
import runpy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import labloop
from tests.paths import ROOT
from tests.python.lab import study_of

LINE = {"mean": "b * x", "noise": "normal(0.5)", "priors": {"b": stats.norm(0, 2)}}
FRAME = pd.DataFrame({"x": [1, 2, 3], "value": [0.9, 2.3, 2.8], "sd": [0.1, None, 0.3]})


def lines(**hypotheses):
    hypotheses = hypotheses or {"line": LINE, "<b>flat": {"mean": "0", "noise": "normal(0.5)"}}
    return labloop.build_study(
        design={"x": {"choices": np.arange(1, 4)}},
        hypotheses=hypotheses,
        analysis={"noise_memory": "none"},
    )


@pytest.fixture(scope="module")
def told():
    campaign = labloop.Campaign(lines(), seed=1)
    for x, value, sd in FRAME.itertuples(index=False):
        campaign.tell({"x": x}, value, sd=None if np.isnan(sd) else sd)
    return campaign


def test_values_with_an_sd_give_the_exact_evidence_told_singly_or_as_a_dataframe(told):
    together = labloop.Campaign(lines(), seed=1)
    together.tell(FRAME.assign(well=["A1", "A2", "A3"]))
    noise = np.diag(FRAME["sd"].fillna(0.5) ** 2)
    exact = [
        stats.multivariate_normal(cov=noise + spread * np.outer(FRAME.x, FRAME.x)).logpdf(
            FRAME.value
        )
        for spread in (4, 0)
    ]
    for campaign in (told, together):
        assert list(campaign.table("hypotheses").log_evidence) == pytest.approx(exact, abs=0.2)
        pd.testing.assert_frame_equal(campaign.table()[[*FRAME]], FRAME, check_dtype=False)
    assert list(together.table().well) == ["A1", "A2", "A3"]


def test_a_dataframe_is_taken_whole_or_not_at_all_and_only_once():
    campaign = labloop.Campaign(lines())
    with pytest.raises(labloop.InputError, match="DataFrame, row 2.*not one of"):
        campaign.tell(FRAME.assign(x=[1, 2, 7]))
    assert campaign.measurements == ()
    gap = FRAME.rename(columns={"value": "rate"}).assign(rate=[0.9, None, 2.8]).set_index("x")
    with pytest.warns(UserWarning, match="skipped 1 row"):
        campaign.tell(gap, column="rate")
    with pytest.raises(labloop.InputError, match="told already.*again=True"):
        campaign.tell(gap.dropna(subset="rate"), column="rate")
    campaign.tell(FRAME, again=True)
    assert campaign.cycle == 5


def test_the_answer_to_a_new_batch_is_new_though_it_repeats_the_last():
    coin = {"mean": "p", "noise": "binomial(1)", "priors": {"p": stats.uniform()}}
    campaign = labloop.Campaign(
        labloop.build_study(design={"x": {"choices": [1]}}, hypotheses={"coin": coin})
    )
    for _ in range(3):
        campaign.tell(pd.DataFrame(campaign.ask(batch=2).settings).assign(value=True))
    assert campaign.table("parameters")["mean"][0] == pytest.approx(7 / 8, abs=0.02)


def test_draws_are_joint_and_in_the_parameters_own_units():
    models = {
        "sum": {"mean": "a + b", "priors": {"a": "uniform(0, 1)", "b": "uniform(0, 1)"}},
        "one": {"mean": "a", "priors": {"a": "uniform(0, 2)"}},
    }
    hypotheses = {name: {**each, "noise": "normal(0.01)"} for name, each in models.items()}
    campaign = labloop.Campaign(
        labloop.build_study(design={"x": {"choices": [1]}}, hypotheses=hypotheses)
    )
    campaign.tell({"x": 1}, 0.8)
    draws = dict(tuple(campaign.table("draws").groupby("hypothesis")))
    assert (draws["sum"]["a"] + draws["sum"]["b"]).between(0.74, 0.86).all()
    assert draws["sum"]["a"].std() == pytest.approx(0.8 / 12**0.5, rel=0.15)
    assert draws["one"]["a"].mean() == pytest.approx(0.8, abs=0.005)
    assert draws["one"]["b"].isna().all()


def test_a_retracted_row_stays_out_when_the_table_is_told_to_a_run(tmp_path):
    campaign = labloop.Campaign(lines())
    campaign.tell(FRAME)
    campaign.retract(1)
    labloop.suggest(lines(), tmp_path / "run")
    result = labloop.tell(tmp_path / "run", campaign.table())
    assert [each["value"] for each in result["measurements"]] == [0.9, 2.8]


def test_the_evidence_is_plotted_from_the_start_also_after_restoring(told):
    restored = labloop.Campaign.restore(lines(), 1, told.measurements, told.snapshot())
    x, height = restored.plot("evidence").axes[0].lines[0].get_data()
    assert list(x) == [0, 1, 2, 3] and height[0] == 0 and (np.diff(height) > 0).all()


@pytest.mark.parametrize("name", ["fits", "posteriors", "residuals"])
def test_a_plot_shows_itself_and_keeps_its_text_as_text(told, name):
    figure, saved = told.plot(name), io.StringIO()
    figure.savefig(saved, format="svg")
    assert "</text>" in saved.getvalue() and figure._repr_png_().startswith(b"\x89PNG")


def test_the_printed_forms_are_short_and_keep_names_as_text(told):
    page = told._repr_html_()
    assert "&lt;b&gt;flat" in page and "not a verdict" in page and "3 measurements" in page
    assert "line: b = 0.9" in repr(told) and len(repr(lines())) < 100


def test_a_campaign_can_be_verified_without_a_run():
    campaign = labloop.Campaign(study_of())
    campaign.tell({"t": 2}, 0.5)
    assert labloop.verify(campaign, methods=["thermodynamic"])["agree"]


SLIPS = {
    "study must be": lambda c: labloop.Campaign("study.toml"),
    "seed must be a whole number": lambda c: labloop.Campaign(lines(), seed=1.5),
    "seed must be 0 or more": lambda c: labloop.Campaign(lines(), seed=-1),
    "batch must be a whole number": lambda c: c.ask("4"),
    "measurement must be": lambda c: c.tell(1, 0.5),
    "give a setting and its values": lambda c: c.tell({"x": 1}),
    "sd must be real numbers": lambda c: c.tell({"x": 1}, 0.5, sd="small"),
    "sd must be one positive": lambda c: c.tell({"x": 1}, 0.5, sd=[1, 2]),
    "did you mean 'sd'": lambda c: c.tell({"x": 1}, 0.5, sds=1),
    "index must be": lambda c: c.retract(None),
    "did you mean 'parameters'": lambda c: c.table("parameter"),
    "did you mean 'line'": lambda c: c.plot("posteriors", "lines"),
    "missing a required.*hypotheses": lambda c: labloop.build_study(design={}),
    "hypotheses must be a dict": lambda c: labloop.build_study(design={}, hypotheses=[LINE]),
    "a key must be text": lambda c: lines(a={**LINE, "priors": {1: 2}}),
    "overrides must be a list": lambda c: labloop.run(lines(), overrides="stop.max_hours=1"),
    "on_event must be a function": lambda c: labloop.run(lines(), on_event=3),
    "run must be text or a path": lambda c: labloop.report(c),
    "folder must be text or a path": lambda c: labloop.status(None),
}


@pytest.mark.parametrize("why", SLIPS)
def test_a_wrong_argument_is_named(told, why):
    with pytest.raises(labloop.InputError, match=why):
        SLIPS[why](told)


def test_no_value_of_the_wrong_type_anywhere_in_a_study_gives_a_bare_error():
    def tables():
        return {
            "design": {"x": {"min": 0, "max": 1}, "constraints": ["x > 0"]},
            "hypotheses": {"a": {**LINE, "priors": {"b": 1, "c": "normal(0, 1)"}, "weight": 1}},
            "measurements": [{"at": {"x": 1}, "value": 1}],
            "target": {"quantity": "c"},
            "instrument": {"kind": "simulated", "truth": "a", "parameters": {"c": 1}},
            "plans": {"p": {"settings": [{"x": 1}]}},
            "truths": [{"hypothesis": "a", "parameters": {"c": 1}}],
            "stop": {"threshold": 3},
            "name": "n",
        }

    def slots(holder, path=()):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield *path, key
            if isinstance(holder[key], dict | list):
                yield from slots(holder[key], (*path, key))

    labloop.build_study(**tables())
    refused = 0
    for *path, key in slots(tables()):
        for wrong in (None, 3, [[1]], {"?": 1}, object(), len, FRAME):
            holder = document = tables()
            for step in path:
                holder = holder[step]
            holder[key] = wrong
            try:
                labloop.build_study(**document)
            except labloop.InputError:
                refused += 1
    assert refused > 150


def test_fringes_are_drawn_finely_enough_to_follow():
    wave = {"mean": "0.5 + 0.4 * cos(60 * x)", "noise": "binomial(1)"}
    design = {"x": {"min": 0, "max": 3}}
    campaign = labloop.Campaign(labloop.build_study(design=design, hypotheses={"wave": wave}))
    campaign.tell({"x": 1}, 1)
    x = np.linspace(0, 3, 999)
    drawn = np.interp(x, *campaign.plot().axes[0].lines[0].get_data())
    assert drawn == pytest.approx(0.5 + 0.4 * np.cos(60 * x), abs=0.02)


def test_the_manuals_python_runs_in_order(tmp_path, monkeypatch):
    page = (ROOT / "docs/how-to/python.md").read_text(encoding="utf-8")
    script = tmp_path / "script.py"
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    script.write_text("".join(blocks), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(script))["result"]["stop_reason"] == "target_reached"


def test_the_manuals_notebook_runs(tmp_path, monkeypatch):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "docs/how-to/ramsey.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600, startup_timeout=600)
    shown = [
        each.data for cell in notebook.cells for each in cell.get("outputs", ()) if "data" in each
    ]
    assert {"('decisive', 'gaussian', False)", "True"} <= {each["text/plain"] for each in shown}
    assert sum("image/png" in each for each in shown) == 3
    assert "gaussian” decisively" in (tmp_path / "ramsey-run/report.html").read_text("utf-8")
    with labloop.Journal(tmp_path / "ramsey-run") as journal:
        assert b"CONTRAST = 0.9" in journal.files()["hypothesis_2.py"]
