"""What `fit` says and writes."""

import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter
from typer.testing import CliRunner

import labloop
from labloop.campaign.beliefs import refit
from labloop.cli.app import app
from labloop.tcspc.fit.evidence import judge
from labloop.tcspc.fit.text import describe_fit
from tests.tcspc.fit.known import DECAYS
from tests.tcspc.fit.simulated import AXIS, IRF, counts, curve, decay
from tests.tcspc.readers.test_exports import write_xlsx

OPTIONS = {**AXIS, "irf": IRF, "repetition_mhz": 20}


def test_the_conventional_error_is_the_scatter_of_repeats():
    fits = [
        labloop.fit(decay({3: 1e5}, seed), **OPTIONS, models="1exp", quick=True)
        for seed in range(30)
    ]
    found = [fit.models["1exp"].parameters["tau1_ns"] for fit in fits]
    pulls = np.array([(each.mean - 3) / each.raw_sd for each in found])
    assert abs(pulls.mean()) < 0.6
    assert 0.7 < pulls.std() < 1.4


def test_the_two_fits_are_kept_apart_in_the_json_of_the_first_release():
    found = decay({1: 3e5, 4: 7e5})
    result, quick = (
        labloop.fit(found, **OPTIONS, models="1exp,2exp", quick=q) for q in (False, True)
    )
    assert json.loads(json.dumps(result)).keys() >= {
        *("file", "state", "stop_reason", "verdict", "explanation", "hypotheses", "leader"),
        *("log_bayes_factor", "log_bayes_factor_error", "jeffreys", "withheld", "checks"),
        *("analysis", "more_than_one_exponential", "photons", "warnings"),
    }
    full, alone = (each["hypotheses"]["2exp"]["parameters"]["tau2_ns"] for each in (result, quick))
    assert (full["mean"], full["raw_sd"]) == (alone["mean"], alone["raw_sd"])
    assert full["high"] - full["low"] == pytest.approx(3.92 * full["sd"], rel=0.15)
    assert result["finding"] == "two lifetimes are needed"
    assert alone["sd"] is alone["low"] is quick["verdict"] is None


def test_a_missing_rise_takes_away_the_verdict_and_is_named():
    result = labloop.fit(DECAYS / "rise.txt", irf=DECAYS / "irf.txt", models="1exp,2exp")
    assert (result.verdict, result["jeffreys"]) == (None, "inconclusive")
    text = describe_fit(result)
    assert "add 1exp+rise to --models" in text
    assert "strong" not in text


FOUR_NS, BINS = curve({4: 2e6}), np.arange(len(IRF))


@pytest.mark.parametrize(
    ("expected", "options", "advice"),
    [
        (FOUR_NS + curve({1.2: 1e6}), {}, "another lifetime"),
        (FOUR_NS + 600 * (abs(BINS - 501) < 2), {}, "a reflection or a spike"),
        (FOUR_NS + curve({4: 1e5}, 8), {}, r"repeats (7.[7-9]|8.[0-3]|8 )"),
        (FOUR_NS * (1 + 0.06 * np.sin(BINS / 3)), {}, "ripple"),
        (curve({25: 5e6}), {"repetition_mhz": 5}, "a wrong repetition rate"),
        (gaussian_filter1d(FOUR_NS, 3), {}, "an IRF that does not match"),
        (curve({0: 1e6}), {}, "all scattered light"),
    ],
)
def test_a_poor_fit_says_what_its_residuals_suggest(expected, options, advice):
    result = labloop.fit(counts(expected), **OPTIONS | options, models="1exp", quick=True)
    assert re.search(advice, result["poor_fit"])


@pytest.mark.parametrize("blur_bins", [1.5, 2, 3])
def test_a_pulse_wider_than_the_irf_is_no_rise(blur_bins):
    result = labloop.fit(counts(gaussian_filter1d(FOUR_NS, blur_bins)), **OPTIONS)
    assert result.verdict is None
    assert result["log_bayes_factor"] < np.log(3) or "IRF" in result["withheld"]


@pytest.mark.parametrize("tail", [0.2, -0.2])
def test_a_tail_that_the_irf_does_not_share_is_no_second_lifetime(tail):
    def tailed(found, share):
        return (1 - share) * found + share * lfilter([0.2], [1, -0.8], found)

    irf = counts(tailed(curve({0: 1e6}), 0.2), 9, 0.5)
    result = labloop.fit(counts(tailed(curve({2: 4e6}), 0.2 + tail)), **OPTIONS | {"irf": irf})
    assert result.verdict is None
    assert result["more_than_one_exponential"]["jeffreys"] == "inconclusive"
    assert "an IRF mismatch" in result["minor_components"][0]["could_be"]


@pytest.mark.parametrize(
    "option", [{"fix": ["tau1_ns=1.2"]}, {"prior": ["tau1_ns=normal(1, 0.1)"]}]
)
def test_a_held_lifetime_does_not_make_a_single_exponential_several(option):
    result = labloop.fit(decay({3.3: 2e6}), **OPTIONS, **option, models="1exp,2exp")
    assert result.verdict is None
    assert "more_than_one_exponential" not in result
    assert "the data hardly show it" in result["withheld"]


@pytest.mark.parametrize("seed", range(3))
def test_a_lifetime_near_the_irfs_width_keeps_its_share(seed):
    result = labloop.fit(decay({0.15: 8e5, 2: 1.2e6}, seed), **OPTIONS, models="2exp")
    share = result.models["2exp"].parameters["intensity1"]
    assert share.low < 0.4 < share.high


def test_a_lifetime_too_long_for_the_window_excludes_no_other():
    result = labloop.fit(decay({24: 1.9e6, 10: 1e5}), **OPTIONS, models="1exp,2exp")
    limit = re.search(r"over ([\d.]+) %", result["finding"])
    assert float(limit[1]) > 5 if limit else "about as bright" in result["finding"]


def test_an_unconverged_model_has_no_verdict_and_no_errors(monkeypatch):
    def failing(*arguments):
        found = judge(*arguments)
        failed = tuple(replace(each, converged=False) for each in found.beliefs.posteriors)
        return replace(found, beliefs=replace(found.beliefs, posteriors=failed))

    monkeypatch.setattr("labloop.tcspc.fit.compare.judge", failing)
    result = labloop.fit(decay({1: 3e5, 4: 7e5}), **OPTIONS, models="1exp,2exp")
    text = describe_fit(result)
    assert result.verdict is None
    assert "did not converge" in text
    assert "decisive" not in text
    assert "+/-" not in text


@pytest.mark.parametrize(
    ("minor", "polariser_deg", "flagged"),
    [
        ({12: 1.5e5}, None, {2: ["stray light"]}),
        ({0.5: 1.5e5}, None, {1: ["stray light", "rotation"]}),
        ({2.5: 1.25e6}, None, {1: ["rotation"]}),  # r(0) = 0.4, with no polariser
        ({2.5: 1.25e6}, 54.7, {}),
        ({2: 3.5e6}, 0, {1: ["rotation"]}),
        ({2: 3.5e6}, None, {}),
        ({0.3: 9e5}, None, {}),  # Its amplitude is more than any polariser gives.
    ],
)
def test_a_minor_component_is_set_against_stray_light_and_rotation(
    tmp_path, minor, polariser_deg, flagged
):
    header = "" if polariser_deg is None else f"Emission polariser: {polariser_deg} deg\n"
    np.savetxt(tmp_path / "d.txt", decay({4: 1e7, **minor}), "%d", header=f"{header}counts")
    result = labloop.fit(tmp_path / "d.txt", **OPTIONS, models="2exp", quick=True)
    minors = json.loads(json.dumps(result))["minor_components"]
    assert {each["component"]: each["could_be"] for each in minors} == flagged
    assert [each["tau_ns"] for each in minors] == pytest.approx([*minor][: len(flagged)], rel=0.1)
    assert ["cause could be" in warning for warning in result.warnings] == [True] * len(flagged)
    assert ("may not come from the sample" in describe_fit(result)) == bool(flagged)


@pytest.mark.parametrize(("brightest", "n_flagged"), [(1.5e5, 1), (3e6, 0)])
def test_a_linked_component_is_minor_only_if_it_is_so_in_every_decay(brightest, n_flagged):
    series = [decay({2: 1e7, 9: photons}, k) for k, photons in enumerate((1e5, brightest))]
    result = labloop.fit(series, **OPTIONS, models="2exp", link="tau", quick=True)
    assert len(result["minor_components"]) == n_flagged


def test_a_mode_that_the_sampler_loses_is_found_from_the_best_fit(monkeypatch):
    arguments = decay({1: 3e5, 4: 7e5}), OPTIONS | {"models": "1exp,2exp"}
    sound = labloop.fit(arguments[0], **arguments[1]).models["2exp"]

    def lost(question, data, rng):
        single, double = (found := refit(question, data, rng)).posteriors
        double = replace(
            double, particles=double.particles + 1, log_evidence=single.log_evidence - 9
        )
        return replace(found, posteriors=(single, double))

    monkeypatch.setattr("labloop.tcspc.fit.evidence.refit", lost)
    found = labloop.fit(arguments[0], **arguments[1]).models["2exp"]
    assert found.log_evidence == pytest.approx(sound.log_evidence, abs=0.3)
    assert found.parameters["tau1_ns"].low < 1 < found.parameters["tau1_ns"].high


def test_an_unlisted_model_that_fits_better_takes_away_the_verdict():
    result = labloop.fit(decay({0.4: 6e4, 1.5: 2e5, 4: 7e5}), **OPTIONS, models="1exp,2exp")
    assert result.verdict is None
    assert result["checks"]["log_bayes_factors"]["a model of 3 exponentials"] < -np.log(10)


def test_parameters_and_terms_can_be_held_or_given_priors():
    held = {"tau2_ns": 4, "shift_ns": 0.3, "scatter": 0.1, "background": 3}
    found = decay({1: 3e5, 4: 6e5, 0: 1e5}, shift_ns=0.3)
    result = labloop.fit(
        found, **OPTIONS, models="2exp", fix=held, prior=["tau1_ns=normal(1, 0.002)"]
    )
    model = result["hypotheses"]["2exp"]
    assert {**model, "tau2_ns": model["parameters"]["tau2_ns"]["high"]}.items() >= {
        "tau2_ns": 4
    }.items()
    assert [model[name] for name in list(held)[1:]] == pytest.approx([0.3, 0.1, 3], rel=1e-3)
    assert model["parameters"]["tau1_ns"]["sd"] == pytest.approx(0.002, rel=0.2)
    assert model["reduced_chi_squared"] < 1.15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fix": ["tau1=4"]}, "did you mean 'tau1_ns'"),
        ({"fix": ["tau1_ns"]}, "NAME=VALUE"),
        ({"fix": ["tau1_ns=soon"]}, "not a number"),
        ({"fix": ["tau1_ns=-1"], "models": "1exp"}, "no finite decay"),
        ({"window": (9, 3)}, "a later end"),
        ({"link": "tau"}, "needs 2 to 200"),
        ({"hv": IRF}, "give both"),
        ({"models": "1rot"}, "--perpendicular"),
        ({"models": "stern_volmer"}, "--at quencher_mm"),
        ({"irf": [IRF, IRF]}, "2 times for 1"),
        ({"modles": "1exp"}, "did you mean 'models'"),
    ],
)
def test_a_wrong_option_is_refused_with_advice(options, message):
    with pytest.raises(labloop.InputError, match=message):
        labloop.fit(decay({3: 1e5}), **OPTIONS | options)


def test_times_are_shown_in_a_unit_that_suits_them():
    slow = {**OPTIONS, "bin_width_ns": 1e3 * AXIS["bin_width_ns"], "repetition_mhz": 0.02}
    result = labloop.fit(decay({3: 1e6}), **slow, models="1exp", quick=True)
    assert "tau1 (µs)" in describe_fit(result)
    assert any("Time (µs)" in axes.get_xlabel() for axes in result.plot().axes)


def test_each_column_of_a_file_gets_its_own_plot_curves_and_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = [np.arange(len(IRF)) * AXIS["bin_width_ns"], IRF, decay({2: 1e6}), decay({4: 1e6})]
    np.savetxt(
        "day.csv", np.transpose(columns), delimiter=",", header="time (ns),IRF,a/b,=c", comments=""
    )
    arguments = (
        "fit day.csv --column all --models 1exp,2exp --quick --jobs 2 --csv t.csv --curves out"
    )
    ran = CliRunner().invoke(app, arguments.split())
    assert ran.exit_code == 0, ran.output
    assert "[2/2]" in ran.stderr
    assert sorted(path.name for path in tmp_path.glob("*.png")) == [
        "day_=c_fit.png",
        "day_a_b_fit.png",
    ]
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert [(row["column"], row["model"]) for row in rows[1:3]] == [
        ("a/b", "2exp"),
        ("'=c", "1exp"),
    ]
    assert float(rows[2]["tau1_ns"]) == pytest.approx(4, rel=0.01)
    curves = np.genfromtxt(tmp_path / "out" / "day_a_b_curves.csv", delimiter=",", names=True)
    assert np.array_equal(curves["counts"], columns[2][: len(curves)])
    assert np.nanstd(curves["residual_1exp"]) == pytest.approx(1, abs=0.1)
    refused = CliRunner().invoke(app, ["fit", "day.csv", "--column", "3", "--csv", "day.csv"])
    assert "one of the files to fit" in refused.output + str(refused.exception)


def test_a_users_law_works_in_a_quick_global_fit(tmp_path):
    (tmp_path / "law.py").write_text(
        "import numpy as np\n"
        "from labloop.tcspc.laws import ANY_LIFETIME, DecayLaw\n"
        "halves = DecayLaw({'tau_ns': ANY_LIFETIME, 'ratio': 'log_uniform(0.1, 10)'},\n"
        "    lambda p: (p['tau_ns'] * np.array([1, 0.25]), p['ratio'] ** np.array([0, 1])))\n"
    )
    series = [decay({4: 1e6, 1: 2.5e5 * ratio}, ratio) for ratio in (1, 3)]
    name = f"{tmp_path / 'law.py'}:halves"
    model = labloop.fit(series, **OPTIONS, models=name, link="tau", quick=True).models["halves"]
    assert model.parameters["tau_ns"].mean == pytest.approx(4, rel=0.01)
    assert [fit.parameters["ratio"].mean for fit in model.decays] == pytest.approx([1, 3], rel=0.04)


def law_file(folder, components):
    (folder / "law.py").write_text(
        "import numpy as np\n"
        "from labloop.tcspc.laws import DecayLaw\n"
        "priors = {'a_ns': 'log_uniform(0.1, 2)', 'k_per_ns': 'log_uniform(0.05, 0.5)'}\n"
        "def components(p):\n"
        "    taus = np.hstack([p['a_ns'], 1 / p['k_per_ns']])\n"
        f"    return {components}\n"
        "law = DecayLaw(priors, components)\n"
    )
    return f"{folder / 'law.py'}:law"


@pytest.mark.parametrize("amplitudes", ["np.array([-1.0, 1])", "0.5 / taus", "1.0"])
def test_a_law_that_gives_its_amplitudes_first_is_told_so(tmp_path, amplitudes):
    with pytest.raises(labloop.InputError, match=r"law.*return \(lifetimes, amplitudes\)"):
        labloop.fit(decay({3: 1e5}), **OPTIONS, models=law_file(tmp_path, f"{amplitudes}, taus"))


def test_a_law_of_pure_rise_is_fitted(tmp_path):
    name = law_file(tmp_path, "taus, np.array([-1.0, 1])")
    result = labloop.fit(decay({0.5: -1.25e5, 4: 1e6}), **OPTIONS, models=name)
    found = result.models["law"].parameters["a_ns"]
    assert found.mean == pytest.approx(0.5, rel=0.05)
    assert found.low < 0.5 < found.high


def test_a_file_without_curves_is_named_when_all_its_columns_are_asked_for(tmp_path):
    path = write_xlsx(tmp_path / "empty.xlsx", {"A": [["Time", "Counts"]]})
    with pytest.raises(labloop.InputError, match="there is no curve"):
        labloop.fit(path, column="all")


def test_arrays_give_frames():
    batch = labloop.fit(
        np.array([decay({2: 1e6}), decay({4: 1e6})]), **OPTIONS, models="1exp", quick=True
    )
    assert list(batch.table()["tau1_ns"]) == pytest.approx([2, 4], rel=0.01)
    curves = batch.fits[0].curves().dropna()
    assert curves["fit_1exp"].sum() == pytest.approx(curves["counts"].sum(), rel=1e-3)
