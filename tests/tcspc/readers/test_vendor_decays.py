import shutil
import struct
from pathlib import Path

import numpy as np
import ptufile
import pytest
import sdtfile

from labloop.core.errors import InputError
from labloop.tcspc.readers.decays import read_decay
from tests.tables.samples import decay_counts
from tests.tcspc.readers.pairs import read_pair

CASES = Path(__file__).parent / "cases"


def write_phu(path, curves, resolutions_s):
    """Write PicoQuant's tagged header and 65,536-bin curves, as its file format lays them out."""

    def tag(name, value, index=-1):
        code, form = (0x20000008, "d") if isinstance(value, float) else (0x10000008, "q")
        return struct.pack(f"<32siI{form}", name.encode(), index, code, value)

    header = b"PQHISTO\0" + b"1.1.00\0\0" + tag("HistoResult_NumberOfCurves", len(curves))
    header += tag("HW_BaseResolution", 4e-12) + tag("MeasDesc_Resolution", resolutions_s[-1])
    for i, resolution_s in enumerate(resolutions_s):
        facts = {
            "DataOffset": 4096 + i * 4 * 65536,
            "HistogramBins": 65536,
            "MDescResolution": resolution_s,
            "SyncRate": 40_000_000,
            "MDescStopAfter": 2500,
        }
        header += b"".join(tag(f"HistResDscr_{key}", value, i) for key, value in facts.items())
    header += struct.pack("<32siIq", b"Header_End", -1, 0xFFFF0008, 0)
    padded = [np.pad(curve, (0, 65536 - curve.size)).astype("<u4").tobytes() for curve in curves]
    path.write_bytes(header.ljust(4096, b"\0") + b"".join(padded))


def test_each_phu_curve_has_its_own_binned_resolution(tmp_path):
    path, first = tmp_path / "curves.PHU", decay_counts(n_bins=781)
    write_phu(path, [first, decay_counts(1)], [32e-12, 16e-12])
    with pytest.raises(InputError, match=r"1 \(curve 1\), 2 \(curve 2\)"):
        read_decay(path)
    decay = read_decay(path, column=1)
    assert np.array_equal(decay.counts, np.pad(first, (0, 1024 - 781)))
    assert (decay.bin_width_ns, decay.period_ns, decay.live_s) == pytest.approx((0.032, 25, 2.5))


def test_ptu_photons_are_histogrammed_by_channel(tmp_path):
    counts = decay_counts(peak=300, n_bins=500)
    image = np.stack([counts * 0, counts, decay_counts(1, 500, 50)]).astype(np.uint16)[None, None]
    ptufile.imwrite(tmp_path / "photons.ptu", image, 12.5e-9, 25e-12)
    with pytest.raises(InputError, match=r"2 \(channel 2\), 3 \(channel 3\)"):
        read_decay(tmp_path / "photons.ptu")
    decay = read_decay(tmp_path / "photons.ptu", column="channel 2")
    assert np.array_equal(decay.counts, np.pad(counts, (0, 12)))
    assert (decay.bin_width_ns, decay.period_ns) == pytest.approx((0.025, 12.5))


@pytest.mark.parametrize("suffix", [".sdt", ".phu", ".ptu", ".phd", ".thd"])
def test_a_damaged_binary_file_gives_a_message(tmp_path, suffix):
    path = tmp_path / f"damaged{suffix}"
    path.write_bytes(bytes(range(200)))
    with pytest.raises(InputError, match=f"not a readable {suffix} file"):
        read_decay(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["no_sync.sdt", "sync_divider.sdt"])
def test_sdt_files_give_their_bins_and_period(name):
    decay, _ = read_pair(CASES / name, CASES / "irf.sdt")
    assert (decay.bin_width_ns, decay.period_ns) == pytest.approx((50 / 4 / 256, 12.5))
    assert read_decay(CASES / name).period_ns == (None if name == "no_sync.sdt" else 12.5)


@pytest.mark.parametrize("field", ["tac_r", "tac_g"])
def test_an_sdt_file_without_tac_settings_has_no_bin_width(tmp_path, field):
    with sdtfile.SdtFile(CASES / "no_sync.sdt") as file:
        kind, offset = file.measure_info[0].dtype.fields[field]
        at = int(file.header.meas_desc_block_offs) + offset
    data = bytearray((CASES / "no_sync.sdt").read_bytes())
    data[at : at + kind.itemsize] = bytes(kind.itemsize)
    (path := tmp_path / "unknown.sdt").write_bytes(data)
    with pytest.raises(InputError, match="does not give its bin width"):
        read_decay(path)
    assert read_decay(path, bin_width_ns=0.05).bin_width_ns == 0.05


def old_header(device, version, size):
    return bytearray((device.ljust(16, b"\0") + version).ljust(size, b"\0"))


def write_phd(path, curves, widths_ns):
    data = old_header(b"PicoHarp 300", b"2.0", 692 + 172 * len(curves))
    struct.pack_into("<4i", data, 328, len(curves), 32, 1, 1)
    for i, (counts, width_ns) in enumerate(zip(curves, widths_ns, strict=True)):
        struct.pack_into("<f5i", data, 784 + 172 * i, width_ns, 65536, 9000, 2500, 0, 40_000_000)
        struct.pack_into("<i", data, 828 + 172 * i, len(data))
        data += np.pad(counts, (0, 65536 - counts.size)).astype("<u4").tobytes()
    path.write_bytes(data)


def write_thd(path, curves, widths_ns):
    data = old_header(b"TimeHarp 200", b"6.0", 588)
    struct.pack_into("<5i", data, 328, 4096, len(curves), 32, 1, 1)
    for counts, width_ns in zip(curves, widths_ns, strict=True):
        data += bytes(60) + struct.pack(
            "<7if2i", 9000, 2500, 0, 40_000_000, 1, 2, 3, width_ns, 0, 0
        )
        data += np.pad(counts, (0, 4096 - counts.size)).astype("<u4").tobytes()
    path.write_bytes(data)


@pytest.mark.parametrize(("suffix", "write"), [(".phd", write_phd), (".thd", write_thd)])
def test_older_picoquant_files_give_each_curve_its_own_facts(tmp_path, suffix, write):
    path, second = tmp_path / f"curves{suffix}", decay_counts(1, 781)
    write(path, [decay_counts(), second], [0.016, 0.032])
    decay = read_decay(path, column=2)
    assert np.array_equal(decay.counts, np.pad(second, (0, 1024 - 781)))
    assert (decay.bin_width_ns, decay.period_ns, decay.live_s) == pytest.approx((0.032, 25, 2.5))


@pytest.mark.parametrize("suffix", [".sdt", ".phu", ".phd", ".thd"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    if suffix == ".sdt":
        shutil.copy(CASES / "no_sync.sdt", path)
    else:
        write = {".phu": write_phu, ".phd": write_phd, ".thd": write_thd}[suffix]
        write(path, [decay_counts()], [32e-12 if suffix == ".phu" else 0.032])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=f"not a readable {suffix} file"):
        read_decay(path)
