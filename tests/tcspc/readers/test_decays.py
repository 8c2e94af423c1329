import numpy as np
import pytest

from labloop.core.errors import InputError
from labloop.tcspc.readers.decays import read_decay
from tests.tables.samples import columns, decay_counts, write
from tests.tcspc.readers.pairs import read_pair

COUNTS = decay_counts()
BINS = np.arange(COUNTS.size)
HORIBA = "Item name: Decay\n\nLive time: 12.5\n{}\nComment: 20 °C\n\nChan\tData\n"
CALIBRATION = "Time calibration: 2.5E-02ns/ch"
EDINBURGH = (
    "Labels,Decay1,IR1,\nType,Time Scan,Instrument Response Time Scan,\nComment,,,\n"
    "Start,0.0,0.0,\nStop,12.775,12.775,\nStep,0.025,0.025,\nFixed/Offset,520.00,450.00,\n"
    "Xaxis,Time(ns),Time(ns),\nYaxis,Counts,Counts,\nDet1 Gain,1,1,\n\n"
)
FORMATS = {
    "horiba": HORIBA.format(CALIBRATION) + columns(BINS + 1, COUNTS),
    "horiba, decimal comma": HORIBA.format(CALIBRATION.replace(".", ","))
    + columns(BINS + 1, COUNTS),
    "horiba, ms": HORIBA.format("TIME CALIBRATION: 2.5E-08ms/ch") + columns(BINS + 1, COUNTS),
    "easytau": columns(np.float32(BINS * 0.025), COUNTS),
    "picoseconds": "Time [ps],Counts\n" + columns(BINS * 25, COUNTS, separator=","),
    "microseconds": "t (µs) ; counts\n" + columns(BINS * 25e-6, COUNTS, separator=";"),
    "spelt out": "Time (microseconds),counts\n" + columns(BINS * 25e-6, COUNTS, separator=","),
    "units row": "Time\tSignal\ns\tcounts\n" + columns(BINS * 25e-12, COUNTS),
    "numpy": "# time_ns counts\n" + columns(BINS * 0.025, COUNTS, separator="  "),
    "decimal comma": columns(BINS * 0.025, COUNTS, separator=" ").replace(".", ","),
    "time last": "counts,time/ns\n" + columns(COUNTS, BINS * 0.025, separator=","),
    "asc": "Title : x\n\n*BLOCK 1 ( Time[ns] No_of_photons )\n"
    + columns(BINS * 0.025, 4 * COUNTS, separator=" ,  ")
    + "*END\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", FORMATS)
def test_text_formats_give_the_same_decay(tmp_path, name, encoding):
    decay = read_decay(write(tmp_path, FORMATS[name], encoding=encoding))
    assert np.array_equal(decay.counts, COUNTS)
    assert decay.bin_width_ns == pytest.approx(0.025)
    assert (decay.start_ns, decay.period_ns) == (0, None)
    assert decay.live_s == (12.5 if name.startswith("horiba") else None)


def test_edinburgh_columns_are_chosen_by_label(tmp_path):
    irf = decay_counts(1, peak=100)
    rows = columns(BINS * 0.025, COUNTS, irf, separator=",").replace("\n", ",\n")
    path = write(tmp_path, EDINBURGH + rows)
    with pytest.raises(InputError, match=r"--irf-column: 2 \(Decay1\), 3 \(IR1\)"):
        read_pair(path, path, column="decay1")
    decay, response = read_pair(path, path, column="decay1", irf_column=3)
    assert np.array_equal(decay.counts, COUNTS) and np.array_equal(response.counts, irf)
    assert (decay.bin_width_ns, decay.warnings) == (0.025, ())


@pytest.mark.parametrize("axis", [None, BINS + 1, BINS * 25, BINS * 27.43, BINS * 25e-12])
def test_a_bin_width_is_never_guessed(tmp_path, axis):
    path = write(tmp_path, columns(COUNTS) if axis is None else columns(axis, COUNTS))
    with pytest.raises(InputError, match="does not give its bin width"):
        read_decay(path)


def test_unlabelled_times_are_not_nanoseconds_under_a_header_that_says_otherwise(tmp_path):
    with pytest.raises(InputError, match="does not give its bin width"):
        read_decay(write(tmp_path, "Range: 12.8 µs\n\n" + FORMATS["easytau"]))


def test_unlabelled_nanoseconds_are_flagged_until_confirmed(tmp_path):
    path = write(tmp_path, FORMATS["easytau"])
    assert "no unit" in read_decay(path).warnings[0]
    assert read_decay(path, bin_width_ns=0.025).warnings == ()
    assert read_decay(path, bin_width_ns=25).bin_width_ns == 25


@pytest.mark.parametrize("name", ["horiba", "easytau"])
@pytest.mark.parametrize("width", [0.03, -1, float("nan")])
def test_a_width_that_contradicts_the_file_is_refused(tmp_path, name, width):
    with pytest.raises(InputError, match="width"):
        read_decay(write(tmp_path, FORMATS[name]), bin_width_ns=width)


def test_either_file_lends_its_bin_width(tmp_path):
    stated, bare = write(tmp_path, FORMATS["horiba"]), write(tmp_path, columns(COUNTS), "bare.txt")
    for pair in ((stated, bare), (bare, stated)):
        assert [each.bin_width_ns for each in read_pair(*pair)] == [0.025, 0.025]


def test_a_lost_row_is_named(tmp_path):
    path = write(tmp_path, columns(np.delete(BINS, 300) * 0.025, np.delete(COUNTS, 300)))
    with pytest.raises(InputError, match="line 301: the time axis"):
        read_decay(path)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (COUNTS / COUNTS.max(), "normalised"),
        (COUNTS * 10, "scaled"),
        (COUNTS - 8, "background-subtracted"),
        ((decay_counts(n_bins=2048, background=60) - 60).clip(0), "background-subtracted"),
    ],
    ids=["normalised", "scaled", "subtracted", "subtracted and clipped"],
)
def test_processed_counts_serve_only_as_an_irf(tmp_path, counts, message):
    path = write(tmp_path, columns(counts))
    with pytest.raises(InputError, match=message):
        read_decay(path, bin_width_ns=0.025)
    assert read_decay(path, bin_width_ns=0.025, irf=True).counts == pytest.approx(counts)


@pytest.mark.parametrize("seed", range(40))
def test_raw_counts_pass_without_a_warning(tmp_path, seed):
    rng = np.random.default_rng(seed)
    counts = decay_counts(seed, 2 ** rng.integers(8, 13), *10 ** rng.uniform([1, -2], [6, 2]))
    decay = read_decay(write(tmp_path, columns(counts)), bin_width_ns=0.01)
    assert np.array_equal(decay.counts, counts) and decay.warnings == ()


def test_saturation_and_smoothing_are_flagged(tmp_path):
    clipped = write(tmp_path, columns(decay_counts(peak=80_000).clip(0, 65535)))
    assert "saturated at 65,535" in read_decay(clipped, bin_width_ns=0.01).warnings[0]
    smooth = write(tmp_path, columns(np.convolve(COUNTS, np.ones(5) / 5, "same").round()))
    assert "smoothed" in read_decay(smooth, bin_width_ns=0.01).warnings[0]


def test_stacked_channels_must_be_chosen(tmp_path):
    second = decay_counts(1, peak=2000)
    path = write(tmp_path, columns(np.concatenate([COUNTS, second])))
    with pytest.raises(InputError, match=r"2 \(stacked rows 513-1024\)"):
        read_decay(path, bin_width_ns=0.032)
    assert np.array_equal(read_decay(path, column="2", bin_width_ns=0.032).counts, second)


def test_asc_blocks_must_be_chosen(tmp_path):
    second = decay_counts(1)
    path = write(tmp_path, FORMATS["asc"] + "*BLOCK 2 ( Time[ns] )\n" + columns(BINS / 40, second))
    with pytest.raises(InputError, match="2 curves"):
        read_decay(path)
    assert np.array_equal(read_decay(path, column=2).counts, second)
