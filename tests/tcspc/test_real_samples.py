"""Samples that are not quite as their study describes them."""

import numpy as np
import pytest

import labloop
from labloop.core.wording import describe_status
from labloop.inference.smc import infer
from labloop.instruments.basic import Unobserved
from tests.paths import CONFIG
from tests.tcspc import plain
from tests.tcspc.test_study import FRET, at

LIFETIMES = CONFIG / "lifetimes.toml"
FAULTS = "instrument.simulation.faults"
NO_BLANK = 'samples={sample={role="main"}, dye={role="reference"}}'
ONLY_ONE = ['hypotheses={one={decay="1exp"}}', "instrument.simulation.truth=one"]
ONLY_ONE += ["instrument.simulation.parameters={tau1_ns=4}"]
AS_DESCRIBED = ["analysis.buffer=0", "analysis.impurity=0", "analysis.afterpulses=0"]


def played(overrides):
    study = labloop.load_study(LIFETIMES, ["inference.particles=400", *overrides])
    campaign, rig = labloop.Campaign(study), study.rig.twin(0)
    while (proposal := campaign.ask()).setting:
        campaign.tell(rig.acquire(proposal.setting, Unobserved()))
    return campaign.summary()


def told(curve, overrides):
    """Conclude from curves that share no code with the simulator or the analysis."""
    irf = "instrument.irf={centre_ns=2.0, sd_ns=0.08}"
    study = labloop.load_study(LIFETIMES, ["inference.particles=400", irf, NO_BLANK, *overrides])
    campaign, rng = labloop.Campaign(study), np.random.default_rng(0)
    for sample, shape in (("dye", plain.exponential(1 / 4.5)), ("sample", curve)):
        campaign.tell(plain.histogram(shape, 5e7, rng, sample=sample, exposure_s=300))
    return campaign.conclude()


@pytest.mark.parametrize(
    ("extra", "polarisation"),
    [
        ({0.5: 0.0033, 2.0: 0.0033, 7.0: 0.0033}, "magic_angle"),
        ({0.8: 0.01}, "magic_angle"),
        ({10.0: 0.01}, "magic_angle"),
        ({1 / (1 / 4 + 1 / 5): 0.11}, "unknown"),
        ({1 / (1 / 4 + 1 / 2): 0.27}, "unknown"),
        ({1e-4: 0.6}, "magic_angle"),
    ],
    ids=["buffer", "short impurity", "long impurity", "no polariser", "vertical", "scatter"],
)
def test_one_lifetime_is_not_called_two(extra, polarisation):
    curve = plain.exponential(1 / 4) + sum(p * plain.exponential(1 / t) for t, p in extra.items())
    summary = told(curve, [f"analysis.polarisation={polarisation}"])
    assert summary["leader"] == "one" or summary["log_bayes_factor"] < 2
    lifetime = summary["hypotheses"]["one"]["parameters"]["tau1_ns"]
    assert lifetime["low"] < 4 < lifetime["high"]


@pytest.mark.parametrize("rotation_ns", [0.3, 0.7, 1.5])
def test_a_vertical_polariser_is_no_second_lifetime_at_any_rotation(rotation_ns):
    rate = 1 / 4 + 1 / rotation_ns
    curve = plain.exponential(1 / 4) + 0.8 / (4 * rate) * plain.exponential(rate)
    summary = told(curve, ["analysis.polarisation=unknown"])
    assert summary["leader"] == "one" or summary["log_bayes_factor"] < 2


def test_without_the_allowances_an_impurity_is_a_second_lifetime():
    curve = plain.exponential(1 / 4) + 0.01 * plain.exponential(1 / 10)
    assert told(curve, AS_DESCRIBED)["hypotheses"]["two"]["probability"] > 0.99


def test_a_real_second_lifetime_is_found_and_a_third_is_bounded():
    three = "hypotheses.three.decay=3exp"
    summary = told(0.7 * plain.exponential(1 / 5) + 0.3 * plain.exponential(1), [three])
    needed, excluded = summary["finding"].split("; ")
    assert needed == "two lifetimes are needed"
    assert 0.5 < float(excluded.removeprefix("a third with over ").split()[0]) < 30


def test_the_summary_leads_with_the_answer_and_leaves_out_the_nuisance():
    summary = played([]) | {"run": "night", "state": "finished"}
    lines = describe_status(summary).splitlines()
    assert lines[1].startswith("Verdict: two.") and "two lifetimes are needed" in lines[2]
    assert "tau2_ns" in "".join(lines) and "reference_tau_ns" not in "".join(lines)
    assert "reference_tau_ns" in summary["hypotheses"]["two"]["parameters"]


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        (['samples={sample={role="main"}}'], 'role = "reference"'),
        (["analysis.polarisation=unknown"], 'polarisation = "magic_angle"'),
        ([NO_BLANK, "analysis.buffer=0.05"], 'role = "blank"'),
    ],
)
def test_a_target_that_an_allowance_limits_stops_at_once_and_names_the_control(changes, remedy):
    summary = played([*ONLY_ONE, 'target={quantity="tau1_ns", relative_sd=0.01}', *changes])
    assert summary["stop_reason"] == "below_threshold" and summary["instrument_seconds"] < 90
    assert [each["setting"]["sample"] for each in summary["measurements"]].count("sample") == 1
    assert remedy in summary["limit"] and summary["limit"] in summary["explanation"]


def test_controls_alone_give_neither_a_finding_nor_a_limit():
    summary = played(["stop.max_measurements=2"])
    assert (summary["stop_reason"], summary["finding"], summary["limit"]) == ("budget", None, None)


def test_a_target_that_only_needs_photons_is_pursued():
    dim = "instrument.simulation.brightness=0.0003"
    summary = played([*ONLY_ONE, 'target={quantity="tau1_ns", relative_sd=0.02}', dim])
    assert summary["stop_reason"] == "target_reached" and len(summary["measurements"]) > 3


@pytest.mark.parametrize("first_s", [10, 80, 400])
def test_the_forecast_of_a_very_long_repeat_is_what_the_data_then_give(first_s):
    study = labloop.load_study(LIFETIMES, [*ONLY_ONE, NO_BLANK, "analysis.buffer=0.05"])
    rig, (model,), rng = study.rig.twin(0), study.analysis.hypotheses, np.random.default_rng(0)
    exposures_s = [("dye", 30), ("sample", first_s), *[("sample", 600)] * 6]
    data = [rig.acquire({"sample": name, "exposure_s": s}, Unobserved()) for name, s in exposures_s]
    before, after = (infer(model, each, 400, rng).particles for each in (data[:2], data))
    scores = {0: model.parameters(before)["tau1_ns"]}
    least_sd = study.analysis.diagnosis.least_sd(data[:2], [before], scores, 3600)
    assert least_sd == pytest.approx(model.parameters(after)["tau1_ns"].std(), rel=0.25)


def test_a_blank_shrinks_the_allowance_for_the_buffer():
    loose = [*ONLY_ONE, "analysis.buffer=0.1", "stop.max_measurements=3"]
    with_blank, without = (
        played([*loose, *changes])["hypotheses"]["one"]["parameters"]["tau1_ns"]["sd"]
        for changes in ([], [NO_BLANK])
    )
    assert with_blank < 0.6 * without


@pytest.mark.parametrize("share", [0.1, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("buffer_ns", [(0.8,), (0.5, 2, 7)])
def test_a_bright_buffer_with_a_blank_is_no_second_lifetime(share, buffer_ns):
    irf = "instrument.irf={centre_ns=2.0, sd_ns=0.08}"
    study = labloop.load_study(LIFETIMES, ["inference.particles=200", irf])
    campaign, rng = labloop.Campaign(study), np.random.default_rng(0)
    buffer = np.mean([plain.exponential(1 / tau_ns) for tau_ns in buffer_ns], axis=0)
    mixed = share * buffer + (1 - share) * plain.exponential(1 / 4)
    cuvettes = {"dye": (plain.exponential(1 / 4.5), 1), "buffer": (buffer, share)}
    for name, (curve, light) in (cuvettes | {"sample": (mixed, 1)}).items():
        campaign.tell(plain.histogram(curve, 1e7 * light, rng, sample=name, exposure_s=300))
    one = campaign.standing()["hypotheses"]["one"]
    assert one["probability"] > 0.2
    assert one["parameters"]["tau1_ns"]["low"] < 4 < one["parameters"]["tau1_ns"]["high"]
    assert one["parameters"]["tau1_ns"]["sd"] < 0.15 or share > 0.6


def test_a_control_that_shows_only_the_buffer_says_nothing_of_its_dye():
    study = labloop.load_study(CONFIG / "fret.toml", [f"{FAULTS}.buffer=0.01"])
    rig, model = study.rig.twin(0), study.analysis.hypotheses[0]
    data = [rig.acquire(each, Unobserved()) for each in study.analysis.opening]
    particles = infer(model, data, 150, np.random.default_rng(0)).particles
    for dark in (at(500, 520, 60, "donor"), at(400, 475, 600, "acceptor")):
        before, after = model.likelihood(data, [*data, rig.acquire(dark, Unobserved())])(particles)
        assert (after - before).std() < 0.3


def test_a_fit_far_beyond_an_allowance_reaches_no_target():
    bright = [NO_BLANK, f"{FAULTS}.buffer=0.3"]
    summary = played([*ONLY_ONE, 'target={quantity="tau1_ns", relative_sd=0.05}', *bright])
    assert summary["stop_reason"] == "no_model_fits"
    assert "the cause may be the instrument" in summary["explanation"]
    assert "sd of the assumed uncertainty from the buffer" in summary["explanation"]


@pytest.mark.parametrize("delay_ns", [6, 14, 28])
def test_afterpulses_do_not_raise_the_discrepancy(delay_ns):
    echoes = [f"{FAULTS}.afterpulses=0.01", f"{FAULTS}.afterpulse_ns={delay_ns}"]
    study, blind = (
        labloop.load_study(LIFETIMES, [*echoes, *changes]) for changes in ([], AS_DESCRIBED)
    )
    data = [study.rig.twin(0).acquire({"sample": "dye", "exposure_s": 300}, Unobserved())]
    assert study.analysis.notes(data)["discrepancy"] < 0.006
    assert blind.analysis.notes(data)["discrepancy"] > 0.006


@pytest.mark.parametrize("delay_ns", [8.5, 14.5, 20])
def test_a_sharp_afterpulse_is_neither_ripple_nor_a_second_lifetime(delay_ns):
    irf = "instrument.irf={centre_ns=2.0, sd_ns=0.08}"
    study = labloop.load_study(LIFETIMES, ["inference.particles=400", irf, NO_BLANK])
    campaign, rng = labloop.Campaign(study), np.random.default_rng(0)
    for sample, tau_ns in (("dye", 4.1), ("sample", 3.3)):
        prompt = plain.exponential(1 / tau_ns)
        echo = np.roll(prompt, round(delay_ns / 50 * len(prompt)))
        campaign.tell(
            plain.histogram(prompt + 0.005 * echo, 2e7, rng, sample=sample, exposure_s=200)
        )
    summary = campaign.summary()
    assert summary["leader"] == "one"
    assert summary["analysis"]["ripple"] <= 0.001
    assert summary["analysis"]["discrepancy"] < 0.01


@pytest.mark.parametrize("photons", [1e4, 1e6, 1e8])
def test_echoes_are_found_only_where_there_are_any(photons):
    irf, rng = "instrument.irf={centre_ns=2.0, sd_ns=0.08}", np.random.default_rng(0)
    noise = labloop.load_study(LIFETIMES, [irf]).analysis.hypotheses[0].noise

    def n_columns(curve):
        data = [plain.histogram(curve, photons, rng, sample="sample")]
        model = noise.observe(data).joint.parts[0].model
        return model.own.shape[1] - model.n_coloured

    for _ in range(8):
        short, long = (plain.exponential(1 / tau_ns) for tau_ns in rng.uniform([0.3, 2], [1, 5]))
        curve = long + rng.uniform(-0.1, 1) * short
        echo = (0.005 + 10 / np.sqrt(photons)) * np.roll(curve, rng.integers(800, 1600))
        assert n_columns(curve) == 1 < n_columns(curve + echo)


def test_the_reference_is_measured_at_length_before_its_allowance_ends_a_run():
    summary = played(["instrument.simulation.truth=one", ONLY_ONE[-1], "analysis.impurity=0"])
    settings = [each["setting"] for each in summary["measurements"]]
    assert summary["stop_reason"] == "below_threshold"
    assert settings.count({"sample": "dye", "exposure_s": 600}) == 1


def test_the_forecast_values_a_blank_where_the_buffer_matters():
    def forecast_variance(buffer):
        samples = 'samples.buffer={role="blank", excitation_nm=400, emission_nm=570}'
        study = labloop.load_study(FRET, [samples, f"analysis.buffer={buffer}"])
        rig, model = study.rig.twin(0), study.analysis.hypotheses[0]
        data = [rig.acquire(each, Unobserved()) for each in study.analysis.opening]
        particles = infer(model, data, 300, np.random.default_rng(0)).particles
        forecast = study.analysis.forecast([particles, particles], data)
        return forecast([at(433, 475, 60, "buffer")])[0].mean.var(axis=0).sum()

    assert forecast_variance(0.03) > 1 > forecast_variance(0.0)


def test_frozen_dipoles_do_not_make_a_shell_gaussian():
    frozen = ["instrument.simulation.truth=shell", "instrument.simulation.orientation=static"]
    settings = [at(433, 530, 120), at(490, 530, 60), at(433, 475, 120)]

    def lead_of_shell(*changes):
        study = labloop.load_study(FRET, [*frozen, *changes])
        rig, rng = study.rig.twin(1), np.random.default_rng(0)
        data = [rig.acquire(each, Unobserved()) for each in (*study.analysis.opening, *settings)]
        gaussian, shell = (infer(h, data, 300, rng) for h in study.analysis.hypotheses)
        return shell.log_evidence - gaussian.log_evidence

    assert lead_of_shell("fret.orientation=unknown") > -1.5 > lead_of_shell()


@pytest.mark.parametrize("order", [1.0, None])
def test_built_in_proteins_are_frozen_and_other_dyes_unknown(order, tmp_path):
    nm = np.arange(380, 600)
    bands = [np.exp(-(((nm - centre) / 25) ** 2)) for centre in (435, 480)]
    header = "wavelength_nm,absorption,emission"
    np.savetxt(tmp_path / "dye.csv", np.c_[nm, *bands], "%.5f", ",", header=header, comments="")
    donor = "'CFP'"
    if order is None:
        donor = f"{{file='{tmp_path / 'dye.csv'}', extinction_per_m_cm=3e4, quantum_yield=0.4}}"
    study = labloop.load_study(FRET, [f"fret={{donor={donor}, acceptor='YFP'}}"])
    assert study.experiment.sample.assumed.get("order_parameter") == order
    assert ("order_parameter" in study.analysis.hypotheses[0].priors.names) == (order is None)


def test_a_study_that_names_r0_nm_opens_but_does_not_start():
    only = 'hypotheses={gaussian={distance="gaussian"}}'
    study = labloop.load_study(FRET, [only, 'target={quantity="r0_nm", sd=0.1}'])
    assert labloop.Campaign(study).standing()["target"]["mean"] == pytest.approx(5.1, abs=0.3)
    with pytest.raises(labloop.InputError, match="now called centre_nm.*forster_nm"):
        study.require_measurable()


def test_a_blank_does_not_calibrate_the_instrument():
    study = labloop.load_study(LIFETIMES, [*ONLY_ONE, f"{FAULTS}.buffer=0.05"])
    rig, (model,) = study.rig.twin(0), study.analysis.hypotheses
    dye, blank = (
        rig.acquire({"sample": name, "exposure_s": 600}, Unobserved()) for name in ("dye", "buffer")
    )
    lifetimes = {"tau1_ns": 4.0, "reference_tau_ns": np.linspace(3.9, 4.1, 5)}
    alone, beside = model.likelihood([dye], [dye, blank])(model.priors.unconstrain(lifetimes))
    # The likelihood drops directions that hardly matter, which leaves a trace.
    assert np.ptp(beside - alone) < 0.05
