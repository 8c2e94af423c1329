"""Headers, and files of several curves."""

import zipfile
from itertools import zip_longest

import numpy as np
import pytest

from labloop.core.errors import InputError
from labloop.tcspc.readers.curves import Conditions
from labloop.tcspc.readers.decays import DecayFile, read_decay
from tests.tables.samples import columns, decay_counts, write
from tests.tcspc.readers.pairs import read_pair

COUNTS, OTHER = decay_counts(), decay_counts(1)
TIMES = np.arange(COUNTS.size) * 0.025
IRF = np.random.default_rng(2).poisson(1e4 * np.exp(-0.5 * ((TIMES - 2.5) / 0.1) ** 2) + 3)


def under(header, separator="\t"):
    return f"{header}\n\nTime [ns]{separator}Counts\n" + columns(TIMES, COUNTS, separator=separator)


@pytest.mark.parametrize(
    ("line", "period_ns"),
    [
        ("  Sync_Frequency : 20000000 Hz", 50),
        ("Sync_Frequency : 20,000,000 Hz", 50),
        ("Sync_Frequency : 20 000 000 Hz", 50),
        ("# Repetition rate (MHz) = 20", 50),
        ("Rep. rate: 2,5MHz", 400),
        ("Laser frequency\t500\tkHz", 2000),
        ("Sync rate [cps]\t2e7\t", 50),
        ("Pulse period: 0.05 us", 50),
        ("Sync_Frequency : 0 Hz", None),
        ("Sync_Frequency : 20", None),
        ("Sync_Frequency :\nSignal_Rate : 9240 cps", None),
        ("Count rate: 20 kHz", None),
    ],
)
def test_a_period_is_read_only_where_it_is_plainly_stated(tmp_path, line, period_ns):
    assert read_decay(write(tmp_path, under(line))).period_ns == pytest.approx(period_ns)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_easytau_header_gives_the_conditions(tmp_path, encoding):
    header = (
        "Parameters:\n  Sample : Dye 1, wet\n  Sample_Temperature : 20.5 °C\n"
        "  Exc_Wavelength : 485.0 nm\n  Exc_Polarisation : 0.0 °\n  Det_Wavelength : 520.0 nm\n"
        "  Det_Polarisation : 54.7 °\n  Meas_Time : 60.0 s\nData:"
    )
    decay = read_decay(write(tmp_path, under(header), encoding=encoding))
    assert (decay.conditions, decay.live_s) == (
        Conditions("Dye 1, wet", 485, 520, 0, 54.7, 20.5),
        60,
    )


def test_each_column_has_its_own_header_cell(tmp_path):
    header = "Labels,A,B,\nRep Rate (MHz),20,40,\nEm Wavelength,500,520,\nXaxis,ns,ns,\n\n"
    file = DecayFile(write(tmp_path, header + columns(TIMES, COUNTS, OTHER, separator=",")))
    found = [(d.period_ns, d.conditions.emission_nm) for d in map(file.read, file.names)]
    assert found == [(50, 500), (25, 520)]


@pytest.mark.parametrize("step", [None, 1, 4, 4000, 0.004])
def test_a_width_in_the_header_gives_unlabelled_times_their_unit(tmp_path, step):
    rows = columns(np.arange(512) * step, COUNTS) if step else columns(COUNTS)
    decay = read_decay(write(tmp_path, "Meas_BinWidth : 4000 ps\n\n" + rows))
    assert decay.bin_width_ns == pytest.approx(4)


@pytest.mark.parametrize("key", ["#ns/channel", "#ns/bin"])
@pytest.mark.parametrize(
    "widths", ["0.0320\t", "0,0320\t", "3.2E-02\t", "0.5120\t0.0040\t0.0320\t"]
)
def test_each_picoharp_curve_has_its_own_width(tmp_path, key, widths):
    curves = [OTHER, 0 * OTHER, COUNTS][-widths.count("\t") :]
    rows = columns(*np.pad(curves, ((0, 0), (0, 1536)))).replace("\n", "\t\n")
    text = (
        f"#PicoHarp 300\t\t01/01/2020\n#channels per curve\n2048\n{key}\n{widths}\n#counts\n{rows}"
    )
    file = DecayFile(write(tmp_path, text))
    assert list(file.names) == ([1] if len(curves) == 1 else [1, 3])
    decay = file.read(len(curves))
    assert np.array_equal(decay.counts, COUNTS) and decay.bin_width_ns == 0.032


@pytest.mark.parametrize("n_rows", [200, 510])
@pytest.mark.parametrize("blank", ["-", "", "NaN"])
@pytest.mark.parametrize("irf_first", [True, False])
def test_a_shorter_irf_is_found_beside_its_decay(tmp_path, irf_first, blank, n_rows):
    curves = [[*IRF[:n_rows], *[blank] * (512 - n_rows)], COUNTS][:: 1 if irf_first else -1]
    rows = [f"{t * 1e-9:.6g}\t{a}\t{b}\n" for t, a, b in zip(TIMES, *curves, strict=True)]
    path = write(tmp_path, "PlotBox Export\nTime[s]X\tcrv[0] []\tcrv[1] []\n" + "".join(rows))
    decay, irf = read_pair(path, path)
    assert np.array_equal(decay.counts, COUNTS) and decay.bin_width_ns == pytest.approx(0.025)
    assert np.array_equal(irf.counts[:n_rows], IRF[:n_rows]) and irf.counts.size == 512
    assert "taken as the IRF" in irf.warnings[0]


def test_a_fast_decay_is_no_irf_unless_it_is_named_so(tmp_path):
    fast = np.random.default_rng(0).poisson(np.convolve(IRF, np.exp(-TIMES / 0.4))[:512])
    rows = columns(TIMES, fast, COUNTS)
    with pytest.raises(InputError, match="2 curves"):
        read_decay(write(tmp_path, "t/ns\tquenched\tdonor\n" + rows))
    named = write(tmp_path, "t/ns\tPrompt\tDecay\n" + rows)
    assert np.array_equal(read_decay(named).counts, COUNTS)


def write_xlsx(path, sheets):
    """Write the least that the format asks for. Each sheet is a list of rows."""
    schemas = "http://schemas.openxmlformats.org"
    links = f"{schemas}/officeDocument/2006/relationships"

    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>'
        return "" if value is None else f'<c r="{place}"><v>{value}</v></c>'

    with zipfile.ZipFile(path, "w") as book:
        listed = related = ""
        for n, (name, rows) in enumerate(sheets.items(), 1):
            listed += f'<sheet name="{name}" sheetId="{n}" r:id="r{n}"/>'
            related += (
                f'<Relationship Id="r{n}" Type="{links}/worksheet" Target="worksheets/{n}.xml"/>'
            )
            body = "".join(
                f'<row r="{i}">'
                + "".join(cell(f"{c}{i}", value) for c, value in zip("ABC", row, strict=False))
                + "</row>"
                for i, row in enumerate(rows, 1)
            )
            book.writestr(
                f"xl/worksheets/{n}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            )
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{links}"><sheets>{listed}</sheets></workbook>'
        )
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{related}</Relationships>")
        root = f'<Relationship Id="r0" Type="{links}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
    return path


def sheet(counts):
    return [["Rep rate", 20, "MHz"], [], ["Time (ns)", "Counts"], *zip(TIMES, counts, strict=True)]


def test_a_workbook_gives_the_curves_of_all_its_sheets(tmp_path):
    sheets = {"Notes": [["Measured on Monday"]], "Empty": [], "A": sheet(COUNTS), "IRF": sheet(IRF)}
    path = write_xlsx(tmp_path / "day.XLSX", sheets)
    assert DecayFile(path).names == {1: "A", 2: "IRF"}
    decay, irf = read_pair(path, path)
    assert np.array_equal(decay.counts, COUNTS) and np.array_equal(irf.counts, IRF)
    assert (decay.bin_width_ns, decay.period_ns) == (0.025, 50)


def test_a_workbooks_faults_are_placed(tmp_path):
    path = write_xlsx(tmp_path / "day.xlsx", {"A": sheet([*COUNTS[:9], "lost", *COUNTS[10:]])})
    with pytest.raises(InputError, match="sheet A, line 13: column Counts has 'lost'"):
        read_decay(path)
    with pytest.raises(InputError, match="not a readable spreadsheet"):
        read_decay(write(tmp_path, under(""), "text.xlsx"))


def ragged(*arrays):
    """Return rows that end with their last value."""
    rows = zip_longest(*([f"{value:g}" for value in array] for array in arrays), fillvalue="")
    return "".join("\t".join(row).rstrip() + "\n" for row in rows)


BINS = np.arange(1, 513)
LAYOUTS = {
    "short last column": "t/ns\ta\tb\n" + ragged(TIMES, COUNTS, IRF[:200]),
    "short axis of its own": "t\ta\tt\tb\n" + ragged(TIMES[:130], IRF[:130], TIMES, COUNTS),
    "spaces in headings": "Time (ps)  Counts\n" + columns(TIMES * 1e3, COUNTS, separator="  "),
    "channels first": "Channel\tTime (ns)\tCounts\n" + columns(BINS, TIMES, COUNTS),
    "channels second": "Time (ns)\tChannel\tCounts\n" + columns(TIMES, BINS, COUNTS),
    "asc with setup": "*SETUP\n"
    + "#SP [SP_MODE,I,0]\n" * 200
    + "*END\n*BLOCK 1 ( Time[ns] No_of_photons )\n"
    + columns(TIMES, COUNTS, separator=" "),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_give_the_same_decay(tmp_path, name):
    decay = read_decay(write(tmp_path, LAYOUTS[name]))
    assert np.array_equal(decay.counts, COUNTS) and decay.bin_width_ns == pytest.approx(0.025)
