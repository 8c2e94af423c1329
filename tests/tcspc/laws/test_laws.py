"""A lab's own laws, and parameters with scopes."""

import pickle
import re

import numpy as np
import pytest

import labloop
from labloop.inference.smc import infer
from labloop.instruments.basic import Unobserved
from labloop.instruments.protocol import Truth
from labloop.models.scopes import Scopes
from tests.paths import ROOT
from tests.tcspc import plain
from tests.tcspc.test_study import FRET, study

PAGE = (ROOT / "docs/how-to/own-decay-model.md").read_text(encoding="utf-8")
LAW = re.search(r"```python file=micelles.py\n(.*?)```", PAGE, re.DOTALL)[1]
RIG = {"kind": "tcspc", "repetition_mhz": 20, "bins": 1024, "irf": {"centre_ns": 2, "sd_ns": 0.1}}
WARMING = {"temperature_c": {"choices": [5, 20, 42.5]}, "exposure_s": {"choices": [10]}}


def decay_study(hypothesis, parameters, design=WARMING):
    simulation = {"truth": "one", "parameters": parameters}
    instrument = RIG | {"simulation": simulation}
    return labloop.build_study(design=design, hypotheses={"one": hypothesis}, instrument=instrument)


def means_after_each_temperature(built):
    twin, (model,) = built.rig.twin(0), built.analysis.hypotheses
    settings = [{"temperature_c": c, "exposure_s": 10} for c in WARMING["temperature_c"]["choices"]]
    data = [twin.acquire(setting, Unobserved()) for setting in settings]
    particles = infer(model, data, 300, np.random.default_rng(0)).particles
    return {name: values.mean() for name, values in model.parameters(particles).items()}


def test_the_manuals_law_is_short_and_fits_the_closed_form(tmp_path):
    assert len(LAW.splitlines()) < 30
    (tmp_path / "Micelles.py").write_text(LAW, encoding="utf-8")
    # Infelta and Tachiya's law, on a fine grid.
    t = np.arange(8 * 4096) * 50 / (8 * 4096)
    irf = plain.counter(n_bins=8 * 4096).irf
    curve = np.fft.irfft(np.fft.rfft(irf) * np.fft.rfft(np.exp(-t / 6 + 1.5 * np.expm1(-t / 2))))
    rng = np.random.default_rng(0)
    for name, shape in (("decay", curve), ("irf", irf)):
        counts = plain.histogram(shape.reshape(-1, 8).sum(axis=1), 5e6, rng).values
        np.savetxt(tmp_path / f"{name}.txt", counts, fmt="%d")
    result = labloop.fit(
        tmp_path / "decay.txt",
        irf=tmp_path / "irf.txt",
        bin_width_ns=50 / 4096,
        repetition_mhz=20,
        models=[f"{tmp_path / 'Micelles.py'}:quenched"],
    )
    found = result["hypotheses"]["quenched"]["parameters"]
    for name, truth in {"tau_ns": 6, "occupancy": 1.5, "unquenched_share": np.exp(-1.5)}.items():
        assert found[name]["mean"] == pytest.approx(truth, rel=0.03)


def test_an_own_distance_law_is_simulated_and_fitted(tmp_path):
    (tmp_path / "laws.py").write_text(
        "import numpy as np\n"
        "from labloop.tcspc.laws import NEAR_FORSTER_RADIUS, DistanceLaw\n"
        "Z = np.linspace(-5, 5, 50)\n"
        "skewed = DistanceLaw({'median_nm': NEAR_FORSTER_RADIUS},\n"
        "    lambda p: (p['median_nm'] * np.exp(0.2 * Z), np.exp(-Z**2 / 2)))\n"
    )
    simulation = {"truth": "own", "parameters": {"median_nm": 5.5}}
    built = study(
        hypotheses={"own": {"distance": f"{tmp_path / 'laws.py'}:skewed"}},
        instrument=RIG | {"simulation": simulation},
        plans=None,
    )
    twin, (model,) = built.rig.twin(0), built.analysis.hypotheses
    data = [twin.acquire(setting, Unobserved()) for setting in built.analysis.opening]
    particles = infer(model, data, 300, np.random.default_rng(0)).particles
    found = model.parameters(particles)
    ratio = (found["median_nm"] / found["forster_nm"]).mean()
    assert ratio == pytest.approx(5.5 / built.experiment.sample.assumed["forster_nm"], rel=0.05)
    grid_nm = np.linspace(0, 20, 400)
    assert np.trapezoid(model.distance_density(particles[:5], grid_nm), grid_nm) == pytest.approx(
        1, abs=0.01
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("law = DecayLaw({'a': 1.0}, lambda p: ([p['a'], p['a']], 1))", "as in np.hstack"),
        ("law = 3", "is a int; make it a DecayLaw"),
        ("law = DecayLaw({'a': 1.0}, lambda p: (p['b'], 1))", r"KeyError: 'b' \(law.py, line 2"),
        ("law = DecayLaw({'a': 1.0}, lambda p: 1, variables=('ph',))", "ph, which is not a"),
    ],
)
def test_a_mistake_in_a_law_is_named(tmp_path, source, message):
    (tmp_path / "law.py").write_text(f"from labloop.tcspc.laws import DecayLaw\n{source}\n")
    hypotheses = {"one": {"decay": "1exp"}, "own": {"decay": f"{tmp_path / 'law.py'}:law"}}
    instrument = RIG | {"simulation": {"truth": "one", "parameters": {"tau1_ns": 3}}}
    with pytest.raises(labloop.InputError, match=message):
        labloop.build_study(design=WARMING, hypotheses=hypotheses, instrument=instrument)


def test_a_lifetime_for_each_temperature():
    truth = {"tau1_ns_at_5": 5.0, "tau1_ns_at_20": 3.0, "tau1_ns_at_42_5": 4.0}
    built = decay_study({"decay": "1exp", "scopes": {"tau1_ns": "temperature_c"}}, truth)
    assert built.analysis.hypotheses[0].priors.names == tuple(truth)
    found = means_after_each_temperature(built)
    assert {name: found[name] for name in truth} == pytest.approx(truth, rel=0.04)
    assert found["intensity_mean_tau_ns_at_20"] == pytest.approx(found["tau1_ns_at_20"])


def test_a_law_reads_a_design_variable(tmp_path):
    (tmp_path / "law.py").write_text(
        "from labloop.tcspc.laws import DecayLaw\n"
        "law = DecayLaw({'slope': 'uniform(0, 0.1)'},\n"
        "    lambda p: (2 + p['slope'] * p['temperature_c'], 1), variables=('temperature_c',))\n"
    )
    built = decay_study({"decay": f"{tmp_path / 'law.py'}:law"}, {"slope": 0.05})
    assert means_after_each_temperature(built)["slope"] == pytest.approx(0.05, rel=0.08)


def test_a_prior_that_depends_on_a_scoped_parameter_takes_its_scope():
    priors = {"c": "uniform(0, 1 - b)", "b": "uniform(0, 1 - a)", "a": "beta(1, 2)", "tau": 1.0}
    scopes = Scopes({"a": "nm"}, {"nm": [480, 500, -2.5]}).covering(priors, "test")
    table = scopes.expanded(priors)
    assert table["c_at_500"] == "uniform(0, 1 - b_at_500)" and "a_at_minus2_5" in table
    assert scopes.at(table, {"nm": 483})["b"] == "uniform(0, 1 - a_at_480)"


@pytest.mark.parametrize(
    ("scopes", "design", "message"),
    [
        ({"tau_ns": "temperature_c"}, WARMING, "did you mean 'tau1_ns'"),
        ({"tau1_ns": "temperature"}, WARMING, "did you mean 'temperature_c'"),
        ({"tau1_ns": "temperature_c"}, {"temperature_c": {"min": 5, "max": 9}}, "give it a step"),
    ],
)
def test_a_mistaken_scope_is_named(scopes, design, message):
    with pytest.raises(labloop.InputError, match=message):
        decay_study({"decay": "1exp", "scopes": scopes}, {"tau1_ns": 3}, design)


def test_the_likelihood_is_the_same_in_another_process():
    built = labloop.load_study(FRET)
    twin, model = built.rig.twin(0), built.analysis.hypotheses[0]
    *controls, main = (twin.acquire(each, Unobserved()) for each in built.analysis.opening)
    particles = model.sample_prior(5, np.random.default_rng(0))
    model.likelihood(controls)
    # As a rehearsal's workers get it, with what it has prepared so far.
    sent, sent_controls = pickle.loads(pickle.dumps((model, controls)))  # noqa: S301
    there = sent.likelihood([*sent_controls, main])(particles)
    assert there == pytest.approx(model.likelihood([*controls, main])(particles), rel=1e-9)


def test_the_simulator_takes_the_forster_radius_from_the_dyes():
    fret = {"donor": "mTurquoise2", "acceptor": "YFP"}
    simulation = {"truth": "gaussian", "parameters": {"mean_nm": 5, "sd_nm": 1}}
    built = study(fret=fret, instrument=RIG | {"simulation": simulation})
    forster_nm, setting = built.experiment.sample.assumed["forster_nm"], built.analysis.opening[-1]
    assert forster_nm > 5.4
    unstated, same, other = (
        built.rig.twin(0, Truth("gaussian", stated)).acquire(setting, Unobserved()).values
        for stated in ({}, {"forster_nm": forster_nm}, {"forster_nm": 4.9})
    )
    assert (unstated == same).all() and (unstated != other).any()


def test_a_misspelt_parameter_of_a_listed_truth_is_refused():
    built = study(truths=[{"hypothesis": "shell", "parameters": {"sd_mn": 0.8}}])
    with pytest.raises(labloop.InputError, match="truths.0.*did you mean 'sd_nm'"):
        built.require_measurable()
