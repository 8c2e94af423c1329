import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import labloop
from labloop.inference.smc import infer
from labloop.instruments.basic import Unobserved
from labloop.instruments.protocol import Truth
from labloop.tcspc.likelihood.hypothesis import Population
from tests.paths import SHARED
from tests.tcspc.laws.test_curves import needs_shared

FRET = Path(__file__).with_name("pair.toml")


def study(**changes):
    tables = tomllib.loads(FRET.read_text(encoding="utf-8")) | changes
    return labloop.build_study(**{name: table for name, table in tables.items() if table})


def at(excitation_nm, emission_nm, exposure_s, sample="pair"):
    return {
        "excitation_nm": excitation_nm,
        "emission_nm": emission_nm,
        "exposure_s": exposure_s,
        "sample": sample,
    }


def test_a_fret_study_must_say_where_its_donor_decay_comes_from():
    with pytest.raises(labloop.InputError, match=r"donor_only.*donor_tau2_ns, donor_amplitude1"):
        study(samples=None)
    fret = {"donor": "CFP", "acceptor": "YFP", "priors": {"donor_tau1_ns": 3.7}}
    (opening,) = study(samples=None, fret=fret).analysis.opening
    assert 420 <= opening["excitation_nm"] <= 445 and 465 <= opening["emission_nm"] <= 490


def test_the_landmarks_are_the_controls_and_the_peak_of_each_kind_of_light():
    fret = study()
    control, *colours = fret.analysis.landmarks
    assert control["sample"] == "donor" and {each["sample"] for each in colours} == {"pair"}
    assert not any(map(fret.space.objection, colours))
    # CFP absorbs most at 433 nm and emits most at 475; YFP at 514, beyond the range, and at 527.
    for peak_nm in [(433, 475), (433, 527), (500, 527)]:
        found_nm = np.array([(s["excitation_nm"], s["emission_nm"]) for s in colours])
        assert np.abs(found_nm - peak_nm).max(axis=1).min() <= 5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hypotheses": {"gaussian": {"distance": "gausian"}}}, "did you mean 'gaussian'"),
        (
            {"hypotheses": {"gaussian": {"distance": "shell", "priors": {"sdnm": 1}}}},
            "did you mean 'sd_nm'",
        ),
        ({"fret": {"donor": "YFP", "acceptor": "CFP"}}, "swapped"),
        ({"hypotheses": {"gaussian": {"distance": "shell", "priors": {"sd_nm": 4}}}}, "0.258"),
        ({"design": {"excitation_nm": {"choices": ["blue"]}}}, "excitation_nm, as numbers"),
        ({"analysis": {"scater": 0}}, "did you mean 'scatter'"),
        ({"samples": {"a": {"role": "donor_only"}}}, "at least one sample"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(labloop.InputError, match=message):
        study(**changes)


@pytest.mark.parametrize("orientation", ["dynamic", "static"])
@pytest.mark.parametrize("family", ["gaussian", "shell", "two_state", "worm_like_chain"])
def test_the_fast_model_agrees_with_the_simulators_plain_physics(family, orientation):
    tables = tomllib.loads(FRET.read_text(encoding="utf-8"))
    simulation = tables["instrument"]["simulation"]
    simulation |= {"truth": "gaussian", "ordinary_faults": False, "orientation": orientation}
    tables["fret"]["orientation"] = orientation
    tables["hypotheses"]["other"] = {"distance": family}
    built = study(**tables | {"analysis": {"discrepancy": 0, "nonlinearity": 0, "afterpulses": 0}})
    model = built.analysis.hypotheses[-1]
    model = replace(model, noise=model.noise.with_terms(sample=None))
    values = simulation["parameters"] | {"near_fraction": 0.3, "donor_only_fraction": 0.01}
    values |= {"acceptor_gain": 1, "direct_excitation": 0.99, "gain_slope": 0, "direct_slope": 0}
    values |= {name: 0 for name in model.priors.names if "_error" in name or "_extra" in name}
    values |= {"control_tau_ratio": 1, "control_tilt": 0}
    particle = model.priors.unconstrain(values | {"reference_tau_ns": 4.0})
    truth = Truth("other", {name: float(v[0]) for name, v in model.parameters(particle).items()})
    twin = built.rig.twin(0, truth)
    data = [
        twin.acquire(setting, Unobserved()) for setting in (at(433, 475, 300), at(433, 530, 300))
    ]
    assert model.fit_p_value(particle, data, None) > 0.001
    moved = model.priors.unconstrain(values | {"reference_tau_ns": 4.0, "mean_nm": 5.15})
    right, wrong = model.likelihood(data)(np.vstack([particle, moved]))[0]
    assert right > wrong + 10


def forecast_errors(changes):
    """Return, for a repeat and a new setting on three rigs, the sd of the forecast's error and of
    the gain in log likelihood that it forecasts."""
    built = labloop.load_study(FRET, [*changes, "instrument.simulation.brightness=0.1"])
    model, sds = built.analysis.hypotheses[0], []
    for seed in range(3):
        twin, settings = built.rig.twin(seed), (*built.analysis.opening, at(433, 530, 20))
        data = [twin.acquire(setting, Unobserved()) for setting in settings]
        particles = infer(model, data, 4000, np.random.default_rng(seed)).particles
        for planned in (at(433, 530, 40), at(420, 530, 40)):
            means = built.analysis.forecast([particles, particles], data)([planned])[0].mean
            more = [*data, twin.acquire(planned, Unobserved())]
            before, after = model.likelihood(data, more)(particles)
            # If the summary is sufficient, the gain is -|mean - outcome|² / 2 for some outcome.
            design = np.column_stack([means, np.ones(len(means))])
            linear = after - before + 0.5 * (means**2).sum(axis=1)
            misfit = linear - design @ np.linalg.lstsq(design, linear)[0]
            sds.append((misfit.std(), (after - before).std()))
    return np.array(sds).T


def test_the_forecast_predicts_the_likelihood_ratio_that_the_data_then_give():
    # The coming histogram may resize the discrepancy and move its anchor, which no forecast knows.
    errors, gains = forecast_errors([])
    assert np.linalg.norm(errors) < 0.15 * np.linalg.norm(gains)


def test_with_the_discrepancy_known_every_forecast_is_close():
    errors, gains = forecast_errors(["analysis.discrepancy=0.002"])
    assert (errors < 0.15 * gains).all()


def test_warming_speeds_only_the_non_radiative_decay():
    design = {"temperature_c": {"choices": [20, 40]}, "exposure_s": {"choices": [10]}}
    instrument = {"kind": "tcspc", "repetition_mhz": 20, "bins": 1024}
    instrument |= {"irf": {"centre_ns": 2, "sd_ns": 0.1}}
    instrument["simulation"] = {"truth": "one", "parameters": {"tau1_ns": 3}}
    built = labloop.build_study(
        design=design, hypotheses={"one": {"decay": "1exp"}}, instrument=instrument
    )
    (model,) = built.analysis.hypotheses
    warming = np.exp(20 / 8.314462618e-3 * (1 / 293.15 - 1 / 313.15))
    values = {"tau1_ns": [3, 3 / (0.4 + 0.6 * warming)], "activation_kj_per_mol": [20, 0]}
    values = dict.fromkeys(model.priors.names, 0) | values | {"radiative_share": 0.4}
    population = Population(model, model.priors.unconstrain(values))
    warmed, plain = population.coordinates({"temperature_c": 40})
    assert warmed == pytest.approx(plain)


@needs_shared
def test_the_loop_runs_on_a_measured_irf_and_measured_spectra():
    tables = tomllib.loads(FRET.read_text(encoding="utf-8"))
    spectra = SHARED / "data/spectra/spekcheck"
    tables["fret"] |= {"donor": str(spectra / "CFP.csv"), "acceptor": str(spectra / "YFP.csv")}
    irf = {"file": str(SHARED / "data/decays/horiba_atto550/irf.txt")}
    tables["instrument"] |= {"irf": irf, "repetition_mhz": 10}
    built = study(**tables)
    campaign, twin = labloop.Campaign(built, seed=1), built.rig.twin(1)
    while (proposal := campaign.ask()).setting and campaign.cycle < 5:
        campaign.tell(twin.acquire(proposal.setting, Unobserved()))
    assert proposal.stop_reason is None
    efficiency = campaign.standing()["hypotheses"]["gaussian"]["parameters"]["efficiency"]
    assert efficiency["mean"] == pytest.approx(0.48, abs=0.05)


def test_saved_decays_can_stand_in_for_the_opening(tmp_path):
    built, run = study(), tmp_path / "run"
    twin, first = built.rig.twin(0), built.analysis.opening[0]
    saved = tmp_path / "dye.txt"
    np.savetxt(saved, twin.acquire(first, Unobserved()).values, fmt="%d")
    labloop.suggest(FRET, run, seed=0, overrides=["inference.particles=200"])
    result = labloop.tell(run, first, file=saved)
    lifetime = result["hypotheses"]["shell"]["parameters"]["reference_tau_ns"]
    assert lifetime["mean"] == pytest.approx(4.0, abs=0.05)
    np.savetxt(saved, np.loadtxt(saved)[:2048], fmt="%d")
    with pytest.raises(labloop.InputError, match="dye.txt: it has 2048 bins, but .* has 4096"):
        labloop.tell(run, first, file=saved)


@pytest.mark.parametrize("emission_nm", [530, 535])
def test_a_channel_that_has_levelled_off_is_forecast_so(emission_nm):
    built = labloop.load_study(FRET, ["instrument.simulation.brightness=0.3"])
    twin, model = built.rig.twin(0), built.analysis.hypotheses[0]
    settings = (*built.analysis.opening, at(433, 475, 300), at(433, 530, 600))
    data = [twin.acquire(setting, Unobserved()) for setting in settings]
    particles = infer(model, data, 400, np.random.default_rng(0)).particles
    forecast = built.analysis.forecast([particles, particles], data)
    # A twentieth more of the same photons can add no more than a twentieth to what is known.
    means = forecast([at(433, emission_nm, 30)])[0].mean
    assert means.var(axis=0).max() < 0.07
    assert forecast([at(500, 530, 30)])[0].mean.var(axis=0).max() > 1


def test_a_faint_histogram_can_be_forecast_at_any_exposure():
    built = labloop.load_study(FRET, ["instrument.simulation.dark_hz=1"])
    model, rng, n_dips = built.analysis.hypotheses[0], np.random.default_rng(0), 0
    particles = model.sample_prior(100, rng)
    for seed in range(8):
        data = [built.rig.twin(seed).acquire(at(405, 570, 2), Unobserved())]
        n_dips += model.noise.observe(data).joint.parts[0].model.histogram.anchor.expected.min() < 0
        forecast = built.analysis.forecast([particles, particles], data)
        assert np.isfinite(forecast([at(405, 570, 7200)])[0].mean).all()
    assert n_dips


def test_a_photon_run_is_verified_and_profiled(tmp_path):
    decays = 'hypotheses={one={decay="1exp"}}'
    (tmp_path / "study.toml").write_text(
        "[design]\nexposure_s = { choices = [2] }\n[stop]\nmax_measurements = 1\n"
        '[analysis]\npolarisation = "magic_angle"\n'
        '[instrument]\nkind = "tcspc"\nrepetition_mhz = 20\nbins = 512\n'
        "irf = { centre_ns = 2.0, sd_ns = 0.15 }\n"
        'simulation = { truth = "one", parameters = { tau1_ns = 3.0 } }\n'
    )
    labloop.run(tmp_path / "study.toml", tmp_path / "run", seed=0, overrides=[decays], report=False)
    checked = labloop.verify(tmp_path / "run", methods=["thermodynamic"], particles=200)
    assert abs(checked["hypotheses"]["one"]["thermodynamic"]["difference"]) < 0.5
    lifetime = labloop.profile(tmp_path / "run")["parameters"]["tau1_ns"]
    assert 2.8 < lifetime["low"] < 3 < lifetime["high"] < 3.2
