import pytest

from labloop.core.errors import InputError
from labloop.tcspc.readers.curves import Conditions
from labloop.tcspc.readers.decays import DecayFile, read_decay
from tests.tables.samples import SHARED, needs_public_data
from tests.tcspc.readers.pairs import read_pair

pytestmark = needs_public_data
DECAYS = SHARED / "decays"
IBH = {"bin_width_ns": 0.0141}
STACKED = {"bin_width_ns": 0.032, "column": 1, "irf_column": 1}
DYES_1, DYES_2 = "tcspc_daten-1_fit.txt", "tcspc_daten-2_fit.txt"


def dye(name):
    return {"column": f"{name}_dec", "irf_column": f"{name}_irf"}


@pytest.mark.parametrize(
    ("folder", "name", "irf_name", "options", "n_bins", "width_ns", "photons"),
    [
        ("horiba_atto550", "Atto550_DNA.txt", "irf.txt", {}, 4096, 0.027435, 1.47e6),
        ("horiba_atto550", "Atto550_DNA_time_intensity.txt", "irf.txt", {}, 4096, 0.027435, 1.47e6),
        ("horiba_atto550", "Atto550_DNA.txt", "irf_time_intensity.txt", {}, 4096, 0.027435, 1.47e6),
        ("easytau_fret", "215-268 D0.dat", "215-268 D0 irf.dat", {}, 6376, 0.008, 4.85e7),
        ("easytau_fret", "215-268 DA.dat", "215-268 DA irf.dat", {}, 6376, 0.008, 2.88e7),
        ("ibh_fret", "Decay_577D.txt", "Prompt.txt", IBH, 4096, 0.0141, 1.70e7),
        ("ibh_fret", "Decay_577D+577A+GTPgS.txt", "whitelight.txt", IBH, 4096, 0.0141, 9.69e6),
        ("onecolumn_fret", "D0_14_TAC1024_DexDem.dat", "IRF_ERY.dat", STACKED, 1024, 0.032, 2.4e5),
        ("onecolumn_fret", "DA_14_TAC1024_DexDem.dat", "IRF_ERY.dat", STACKED, 1024, 0.032, 3.7e5),
        (
            "onecolumn_fret",
            "DA_14_TAC1024_DexAem.dat",
            "IRF_ERY_red.dat",
            STACKED,
            1024,
            0.032,
            4.3e5,
        ),
        ("reference_dyes", DYES_1, DYES_1, dye("h2o"), 4095, 0.05487, 5.6e5),
        ("reference_dyes", DYES_1, DYES_1, dye("etoh"), 4095, 0.05487, 8.5e5),
        ("reference_dyes", DYES_1, DYES_1, dye("iproh"), 4095, 0.05487, 9.0e5),
        ("reference_dyes", DYES_1, DYES_1, dye("chcl3"), 4095, 0.05487, 9.0e5),
        ("reference_dyes", DYES_2, DYES_2, dye("air"), 3683, 0.05487, 2.5e6),
        ("reference_dyes", DYES_2, DYES_2, dye("n2"), 3683, 0.05487, 3.5e6),
        ("reference_dyes", DYES_2, DYES_2, dye("o2"), 3683, 0.05487, 2.5e6),
        (
            "bh_sdt",
            "140507p.sdt",
            "140507p.sdt",
            {"column": 2, "irf_column": 1},
            1024,
            0.019537,
            1.48e6,
        ),
    ],
)
def test_public_pairs(folder, name, irf_name, options, n_bins, width_ns, photons):
    decay, irf = read_pair(DECAYS / folder / name, DECAYS / folder / irf_name, **options)
    assert decay.counts.size == irf.counts.size == n_bins
    assert decay.bin_width_ns == pytest.approx(width_ns, rel=1e-4)
    # The stated numbers count only the photons inside a fit window.
    assert decay.counts.sum() == pytest.approx(photons, rel=0.04)
    assert all("no unit" in warning for warning in decay.warnings)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("horiba_atto550/Atto550_DNA_time_intensity_normalized.txt", "normalised"),
        ("ibh_fret/Decay_577D.txt", "does not give its bin width"),
        ("onecolumn_fret/D0_14_TAC1024_DexDem.dat", "stacked rows 1025-2048"),
        ("reference_dyes/tcspc_daten-2_fit.txt", "n2_dec"),
        ("bh_sdt/140507p.sdt", "block 3"),
        ("picoharp_text/aAS_TEST3_RH80.dat", "curve 4"),
    ],
)
def test_public_files_that_need_the_user(name, message):
    with pytest.raises(InputError, match=message):
        read_decay(DECAYS / name)


def test_becker_hickl_files():
    irf = read_decay(DECAYS / "bh_sdt/140507p.sdt", column=1, irf=True)
    assert "saturated at 65,535" in irf.warnings[0]
    assert irf.period_ns == pytest.approx(246.8, abs=0.1)
    exported = read_decay(DECAYS / "format_only/spcm_test_data.asc")
    assert (exported.counts.size, exported.bin_width_ns) == pytest.approx((1024, 0.0032574), 1e-4)


@pytest.mark.parametrize(
    ("name", "column", "width_ns", "rate_mhz", "live_s", "photons"),
    [
        # The binary files' totals are those that their own headers state.
        ("picoquant_binary/v20.phd", 2, 0.128, 0.15544, 1800, 8_114_562),
        ("timeharp_nile_blue/IRF.thd", None, 0.03646, 5.001216, 60, 895_452),
        ("picoharp_text/aAS_TEST3_RH80.dat", 2, 0.512, None, None, 458_382),
        ("picoharp_text/aAS_TEST3_RH80.dat", 3, 0.004, None, None, 266_989),
    ],
)
def test_picoquant_files(name, column, width_ns, rate_mhz, live_s, photons):
    decay = read_decay(DECAYS / name, column=column)
    assert decay.bin_width_ns == pytest.approx(width_ns, rel=1e-4)
    assert decay.period_ns == (pytest.approx(1e3 / rate_mhz) if rate_mhz else None)
    assert (decay.live_s, decay.counts.sum()) == (live_s, photons)


def test_a_ptu_file_is_read_without_log_lines(caplog):
    decay = read_decay(DECAYS / "picoquant_binary/v20_t3.ptu", column=1)
    assert (decay.bin_width_ns, decay.period_ns) == pytest.approx((0.064, 200), rel=1e-4)
    assert not caplog.records


def test_easytau_files_of_unequal_length():
    folder = DECAYS / "easytau_rhodamine123"
    decay, irf = read_pair(folder / "VM.dat", folder / "IRF.dat")
    assert decay.counts.size == irf.counts.size == 6408
    assert (decay.period_ns, decay.live_s) == pytest.approx((1e3 / 19.5, 319.1), rel=1e-3)
    assert decay.conditions == Conditions("Sample_1", 485, 520, 0, 54.7, 20)


def test_all_curves_of_an_edinburgh_scan():
    file = DecayFile(DECAYS / "edinburgh/F980_IRF_multiple.txt")
    names = [file.read(number).conditions.name for number in file.names]
    assert names == [f"Decay{n}" for n in range(1, 45)]
