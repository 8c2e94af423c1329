import numpy as np
import pytest
from scipy.special import ndtr

import labloop
from labloop.core.errors import InputError
from labloop.tcspc.facts import Dye
from labloop.tcspc.laws.optics import SpectralOptics
from labloop.tcspc.laws.rates import Exponentials
from labloop.tcspc.likelihood.response import Response
from tests.drivers.rigs import FILTERS, Log, at, make_context, make_rig
from tests.paths import CONFIG

NM = np.arange(300.0, 900.0)


def gaussian_dye(centre_nm, quantum_yield):
    spectra = (np.exp(-0.5 * ((NM - nm) / 20) ** 2) for nm in (centre_nm - 30, centre_nm))
    return Dye("dye", NM, *spectra, 5e4, quantum_yield)


@pytest.mark.parametrize("band_nm", [(500, 550), (570, 900), (539, 541)])
def test_a_filter_passes_its_share_of_each_spectrum(band_nm):
    optics = SpectralOptics(
        gaussian_dye(520, 0.9), gaussian_dye(580, 0.5), passbands_nm={1: band_nm}
    )
    channel = optics({"excitation_nm": 480, "emission_nm": 1})
    shares = [np.diff(ndtr((np.array(band_nm) - nm) / 20))[0] for nm in (520, 580)]
    expected = [0.9 * shares[0], 0.5 * shares[1]]
    assert [channel.donor_gain, channel.acceptor_gain] == pytest.approx(expected, rel=0.005)


def test_the_simulator_and_the_model_agree_on_what_each_filter_passes():
    rig = make_rig({"brightness": 0.1, "raman": 0, "dark_hz": 0}, emission_filters=FILTERS)
    dyes, bands = make_context().dyes, rig.photon_counter.passbands_nm
    optics = SpectralOptics(dyes["donor"], dyes["acceptor"], passbands_nm=bands)
    instrument, ratios = rig.twin(0), []
    for sample, emission_nm in [("donor_only", nm) for nm in bands] + [("acceptor_only", 570)]:
        measurement = instrument.acquire(setting := at(433, emission_nm, 200, sample), Log())
        channel = optics(setting)
        light = channel.donor_absorption * channel.donor_gain
        if sample == "acceptor_only":
            light = channel.acceptor_absorption * channel.acceptor_gain
        ratios.append(measurement.values.sum() / measurement.details["transmission"] / light)
    assert ratios == pytest.approx([ratios[0]] * 4, rel=0.02)


@pytest.mark.parametrize(("centre_ns", "sd_ns"), [(2.2, 0.1), (9.0, 0.04), (4.0, 0.4)])
def test_a_decay_keeps_its_coordinates_under_another_response(centre_ns, sd_ns):
    first = Response(make_rig(bins=2000).photon_counter)
    counter = make_rig(bins=2000, irf={"centre_ns": centre_ns, "sd_ns": sd_ns}).photon_counter
    decays = Exponentials(1 / np.array([[0.05], [0.7], [12.0]]), np.ones((1, 3, 1)))
    found, expected = (
        each.rows(np.arange(0, 2001, 4), 0.0)[:, :-1] @ each.table.superpose(decays)[0].T
        for each in (first.remeasured(1, counter.irf), Response(counter))
    )
    chi_squared = 1e8 * ((found - expected) ** 2 / (expected + 1e-6)).sum(axis=0)
    assert chi_squared.max() < 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("fret.donor=Alexa488", "built-in dyes are CFP, YFP.*fpbase.org"),
        ("instrument.emission_filters=['490/40']", "emission_filters: every filter .* 485 nm"),
    ],
)
def test_a_study_says_what_is_wrong_with_a_dye_or_a_filter(override, message):
    with pytest.raises(InputError, match=message):
        labloop.load_study(CONFIG / "alexa.toml", [override])
