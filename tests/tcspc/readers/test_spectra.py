import numpy as np
import pytest

from labloop.core.errors import InputError
from labloop.tcspc.readers.spectra import load_dye
from tests.tables.samples import SHARED, needs_public_data, write

CONSTANTS = {"extinction_per_m_cm": 30_000, "quantum_yield": 0.93}


def forster_radius_nm(donor, acceptor):
    grid = np.arange(300.0, 750.0)
    emission = np.interp(grid, donor.wavelength_nm, donor.emission, 0, 0)
    absorption = np.interp(grid, acceptor.wavelength_nm, acceptor.absorption, 0, 0)
    overlap = np.average(acceptor.extinction_per_m_cm * absorption * grid**4, weights=emission)
    return 0.02108 * (2 / 3 * donor.quantum_yield * overlap / 1.33**4) ** (1 / 6)


def test_built_in_cfp_and_yfp_behave_like_the_proteins():
    cfp, yfp = load_dye("cfp"), load_dye("YFP")
    assert forster_radius_nm(cfp, yfp) == pytest.approx(4.9, abs=0.05)
    absorbed = [dye.extinction_per_m_cm * dye.absorption for dye in (cfp, yfp)]
    share = np.interp([400, 440, 490], cfp.wavelength_nm, absorbed[1] / sum(absorbed))
    assert share == pytest.approx([0.24, 0.09, 0.98], abs=0.01)


@pytest.mark.parametrize(
    ("name", "peaks"), [("CFP", (433, 475)), ("YFP", (514, 527)), ("mTurquoise2", (434, 474))]
)
def test_built_in_peaks(name, peaks):
    dye = load_dye(name, quantum_yield=0.5)
    found = dye.wavelength_nm[[dye.absorption.argmax(), dye.emission.argmax()]]
    assert found == pytest.approx(peaks, abs=2)
    assert dye.quantum_yield == 0.5


@pytest.mark.parametrize(
    "text",
    [
        "wavelength,absorption,emission\n400,1,0\n450,2,0\n500,-0.01,80\n550,0,20\n",
        "wavelength,A 1 ex,A 1 em,A 1 2p\n400,0.5,,\n450,1,,\n500,,1,\n550,,0.25,3\n",
        "Wavelength;Excitation;Wavelength;Emission\n450;1;500;1\n400;0,5;550;0,25\n",
        "Em (a.u.),Wavelength (nm),Abs,Wavelength (nm)\n1,500,0.5,400\n0.25,550,1,450\n",
    ],
    ids=["plain", "fpbase", "two axes", "axes on the right"],
)
def test_layouts_give_the_same_dye(tmp_path, text):
    dye = load_dye(write(tmp_path, text), **CONSTANTS)
    assert dye.wavelength_nm.tolist() == [400, 450, 500, 550]
    assert dye.absorption.tolist() == [0.5, 1, 0, 0]
    assert dye.emission.tolist() == [0, 0, 1, 0.25]


def test_one_of_several_dyes_must_be_chosen(tmp_path):
    path = write(tmp_path, "wavelength,A ex,A em,B ex,B em\n400,1,0,1,0\n500,0,1,0.5,1\n")
    with pytest.raises(InputError, match=r"1 \(A\), 2 \(B\)"):
        load_dye(path, **CONSTANTS)
    assert load_dye(path, column="b", **CONSTANTS).absorption.tolist() == [1, 0.5]


def test_constants_are_read_above_the_table(tmp_path):
    head = "## Name: Cyan\nExtinction coefficient: 32,500\nQuantum Yield: 0,40\n"
    dye = load_dye(write(tmp_path, head + "nm;abs;em\n400;1;0\n500;0;1\n"))
    assert (dye.name, dye.extinction_per_m_cm, dye.quantum_yield) == ("Cyan", 32500, 0.4)


@pytest.mark.parametrize(
    ("text", "constants", "message"),
    [
        ("nm,abs,em\n400,1,0\n500,0,1\n", {}, "Set extinction_per_m_cm and quantum_yield"),
        ("nm,abs,em\n400,1,0\n500,0,1\n", CONSTANTS | {"quantum_yield": 93}, "between 0 and 1"),
        ("nm,abs,em\n0.4,1,0\n0.5,0,1\n", CONSTANTS, "cannot be wavelengths in nm"),
        ("nm,em,abs\n400,1,0\n500,0,1\n", CONSTANTS, "swapped"),
        ("400,1,0\n500,0,1\n", CONSTANTS, "needs columns"),
    ],
)
def test_doubtful_spectra_are_refused(tmp_path, text, constants, message):
    with pytest.raises(InputError, match=message):
        load_dye(write(tmp_path, text), **constants)


def test_an_unknown_name_lists_the_built_in_dyes():
    with pytest.raises(InputError, match=r"CFP, YFP, mTurquoise2.*fpbase\.org.*quantum_yield"):
        load_dye("GFP")


@needs_public_data
def test_public_spectra():
    folder = SHARED / "spectra"
    yfp = load_dye(folder / "spekcheck/YFP.csv")
    for name, radius_nm in (("CFP", 4.89), ("mTurquoise", 5.55)):
        donor = load_dye(folder / f"spekcheck/{name}.csv")
        assert forster_radius_nm(donor, yfp) == pytest.approx(radius_nm, abs=0.01)
    for name, peak_nm in (("EYFP", 527), ("mCerulean3", 475), ("mTurquoise2", 474)):
        dye = load_dye(folder / f"fluoroscripts/{name}.csv", **CONSTANTS)
        assert dye.wavelength_nm[dye.emission.argmax()] == pytest.approx(peak_nm, abs=3)
