"""Several decays as one: linked lifetimes, titrations and anisotropy."""

import numpy as np
import pytest

import labloop
from labloop.tcspc.fit.least_squares import Misfit, Part
from labloop.tcspc.fit.linked_posterior import _tempered
from labloop.tcspc.fit.models import Builder, chosen_models
from labloop.tcspc.fit.options import FitOptions
from labloop.tcspc.fit.prepare.records import prepare
from labloop.tcspc.fit.prepare.sources import Reader
from tests.tcspc.fit.simulated import AXIS, IRF, counts, curve, decay

OPTIONS = {**AXIS, "irf": IRF, "repetition_mhz": 20}


def test_shared_terms_are_integrated_out_exactly():
    rng = np.random.default_rng(0)
    design, shared, found = rng.normal(size=(20, 3)), rng.normal(size=(20, 4)), rng.normal(size=20)
    design[:10, 2] = design[10:, 1] = 0
    parts = [
        Part(c, lambda x, r=r, c=c: found[r] - x @ design[r][:, c].T, None, {"both": shared[r]})
        for r, c in ((slice(10), np.array([0, 1])), (slice(10, 20), np.array([0, 2])))
    ]
    best = Misfit(parts, np.zeros(3), np.full(3, 2.0)).minimum(np.ones((1, 3)))
    weights = np.linalg.inv(np.eye(20) + shared @ shared.T)
    precision = design.T @ weights @ design + np.eye(3) / 4
    assert best.precision == pytest.approx(precision, rel=1e-4)
    assert best.point == pytest.approx(
        np.linalg.solve(precision, design.T @ weights @ found), abs=0.01
    )


@pytest.mark.parametrize("d", [3, 60])
@pytest.mark.parametrize("seed", range(3))
def test_tempering_finds_the_mass_of_another_normal(d, seed):
    centre, sd = 2 / d**0.5, 1 - 0.3 / d**0.5

    def path(z):
        normal = -0.5 * (z**2).sum(axis=1)
        return np.stack([normal, -0.5 * (((z - centre) / sd) ** 2).sum(axis=1) - normal])

    draws, log_mass, error, is_mixed = _tempered(path, d, np.random.default_rng(seed))
    assert is_mixed
    assert log_mass == pytest.approx(d * np.log(sd), abs=max(4 * error, 0.1))
    assert draws.mean() == pytest.approx(centre, rel=0.15)


def test_the_linked_prior_counts_shared_parameters_once():
    options = FitOptions(**OPTIONS, link="tau")
    reader = Reader(options)
    sources = reader.sources([decay({1: 1e4, 4: 1e4}, seed) for seed in range(3)])
    builder = Builder(prepare(sources, reader, options), options)
    linked = builder.linked(chosen_models(options, "2exp")[0])
    points = np.random.default_rng(0).logistic(size=(20_000, linked.n_columns))
    proposal = (-np.abs(points) - 2 * np.log1p(np.exp(-np.abs(points)))).sum(axis=1)
    assert np.exp(linked.log_prior(points) - proposal).mean() == pytest.approx(1, abs=0.03)


def test_a_component_may_decay_in_one_file_and_rise_in_another():
    shares = (0.3, 0.1, -0.05, -0.12)
    series = [decay({0.6: 2e6 * s, 4: 2e6}, k, shift_ns=k) for k, s in enumerate(shares)]
    irfs = [counts(curve({0: 1e6}, shift_ns=k), 10 + k) for k in range(4)]
    result = labloop.fit(series, **OPTIONS | {"irf": irfs}, link="tau", quick=True)
    assert result.leader == "1exp+rise"
    model = result.models["1exp+rise"]
    assert model.parameters["tau1_ns"].mean == pytest.approx(0.6, rel=0.03)
    found = [fit.parameters["intensity1"].mean for fit in model.decays]
    assert found == pytest.approx([s / (1 + s) for s in shares], abs=0.01)
    assert "Decay-associated spectra" in [axes.get_title("left") for axes in result.plot().axes]


def test_small_biases_do_not_add_up_over_many_files():
    shares = np.linspace(0.1, 0.7, 30)
    series = [decay({1: 1e6 * s, 4: 1e6 * (1 - s)}, k) for k, s in enumerate(shares)]
    model = labloop.fit(series, **OPTIONS, link="tau", models="2exp").models["2exp"]
    assert model.converged
    assert model.parameters["tau2_ns"].calibrated_mean == pytest.approx(4, rel=0.015)
    found = [fit.parameters["intensity1"] for fit in model.decays]
    assert sum(each.low < s < each.high for each, s in zip(found, shares, strict=True)) >= 27


def test_a_global_fit_reaches_its_minimum_though_each_decay_has_a_kink():
    shares = np.random.default_rng(1).dirichlet([1, 1, 1], 12)
    series = [
        decay(dict(zip((0.4, 1.5, 5), 1e6 * s, strict=True)), k) for k, s in enumerate(shares)
    ]
    model = labloop.fit(series, **OPTIONS, link="tau", models="3exp", quick=True).models["3exp"]
    assert model.converged
    found = [fit.parameters["intensity2"].mean for fit in model.decays]
    assert found == pytest.approx(shares[:, 1], abs=0.015)


def test_lifetimes_that_differ_between_files_get_no_verdict():
    series = [decay({lifetime: 2e6}, k) for k, lifetime in enumerate((2, 3, 4.5))]
    result = labloop.fit(series, **OPTIONS, link="tau", models="1exp")
    assert result["stop_reason"] == "no_model_fits"
    assert "decay 1" in result["poor_fit"] or "decay 3" in result["poor_fit"]


def test_a_drifting_lifetime_does_not_pass_for_several_linked_ones():
    series = [decay({lifetime: 1e6}, k) for k, lifetime in enumerate((2.5, 3, 3.5, 4))]
    result = labloop.fit(series, **OPTIONS, link="tau", models="1exp,2exp")
    assert (result.verdict, result["finding"]) == (None, None)
    assert "1exp with nothing linked fits better" in result["withheld"]
    assert "more_than_one_exponential" not in result


def test_a_titration_shares_one_distance():
    paired_ns = 3 / (1 + (5 / 4.5) ** 6)
    unpaired = (0.8, 0.5, 0.2)
    series = [
        decay({3: 1e6 * x * 3, paired_ns: 1e6 * (1 - x) * paired_ns}, k)
        for k, x in enumerate(unpaired)
    ]
    pair = {"donor_only": decay({3: 2e6}, 9), "forster_nm": 5, "donor_lifetimes": 1}
    result = labloop.fit(series, **OPTIONS, **pair, link="distance", models="single")
    model = result.models["single"]
    assert model.parameters["mean_nm"].mean == pytest.approx(4.5, rel=0.01)
    for fit, truth in zip(model.decays, unpaired, strict=False):
        assert (
            fit.parameters["donor_only_fraction"].low
            < truth
            < fit.parameters["donor_only_fraction"].high
        )
    assert "Probability density (1/nm)" in [axes.get_ylabel() for axes in result.plot().axes]


def polarised(rotations, g_factor):
    def through(factor):
        lifetimes_ns = {1 / (1 / 4 + 1 / theta): size for theta, size in rotations.items()}
        extra = curve({tau: factor * size * tau for tau, size in lifetimes_ns.items()})
        return 5e5 * (curve({4: 4}) + extra)

    return counts(through(2)), counts(through(-1) / g_factor, 1)


def test_a_hindered_rotation_is_found_with_a_measured_g():
    vv, vh = polarised({1.0: 0.2, np.inf: 0.15}, 1.4)
    g_files = {"hv": decay({4: 1.4e6}, 2), "hh": decay({4: 1e6}, 3)}
    result = labloop.fit(vv, perpendicular=vh, **g_files, **OPTIONS, models="1rot,hindered")
    assert result.verdict == "hindered"
    truths = {"theta1_ns": 1, "anisotropy0": 0.35, "anisotropy_inf": 0.15, "g_factor": 1.4}
    for name, truth in truths.items():
        found = result.models["hindered"].parameters[name]
        assert found.mean == pytest.approx(truth, rel=0.04)
        assert found.low < truth < found.high
    assert "Anisotropy r(t)" in [axes.get_ylabel() for axes in result.plot().axes]


def test_two_rotations_give_a_free_g():
    vv, vh = polarised({0.4: 0.2, 4.0: 0.15}, 0.7)
    found = labloop.fit(vv, perpendicular=vh, **OPTIONS, quick=True).models["2rot"].parameters
    truths = {"theta1_ns": 0.4, "theta2_ns": 4, "g_factor": 0.7}
    assert {name: found[name].mean for name in truths} == pytest.approx(truths, rel=0.1)


@pytest.mark.parametrize(
    ("order", "g_factor", "advice"),
    [
        (1, 1.25, None),
        (1, 0.8, "not its inverse"),
        (-1, 0.8, "exchanged"),
        (1, None, "G was fitted"),
    ],
)
def test_the_usual_mistakes_with_polarisers_are_flagged(order, g_factor, advice):
    vv, vh = polarised({1.5: 0.36}, 1.25)[::order]
    options = {"g_factor": g_factor, "lifetimes": 1, "models": "1rot,hindered", "quick": True}
    warnings = labloop.fit(vv, perpendicular=vh, **OPTIONS, **options).warnings
    assert [advice in each for each in warnings] == [True] * bool(advice)
