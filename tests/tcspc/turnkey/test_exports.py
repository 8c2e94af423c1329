import shlex
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import labloop
from labloop.cli.app import app
from labloop.core.errors import AlreadyTaken, InputError
from labloop.core.measurement import Status
from labloop.core.wording import describe_status
from labloop.reports.results import open_results
from labloop.runtime.runs import create_run
from labloop.tcspc.report import trust
from labloop.tcspc.turnkey.names import named_in
from tests.tcspc.turnkey.spectrometer import STUDY, counts, save, write_study

AT = {"exposure_s": 30.0, "sample": "my dye"}
PENDING = AT | {"emission_nm": 500.0}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    text = STUDY.replace("[design]", "[design]\nemission_nm = { choices = [500, 550] }")
    return labloop.load_study(write_study(tmp_path_factory.mktemp("study"), text)).rig.exports


@pytest.fixture
def take(exports, tmp_path):
    def take(name, values, earlier=(), header="", **stated):
        return exports.take(save(tmp_path / name, values, header), stated, PENDING, earlier)

    return take


@pytest.mark.parametrize(
    ("stem", "named"),
    [
        ("c14", ["c14"]),
        ("2027 C1-again", ["c1"]),
        ("c1.5", []),
        ("Donor-only 2", ["donor_only"]),
        ("donor2", ["donor"]),
        ("donors", []),
        ("donor in c1", ["c1", "donor"]),
    ],
)
def test_a_name_counts_only_as_whole_words(stem, named):
    assert named_in(stem, ["c1", "c14", "donor", "donor_only", "+"]) == named


def test_a_file_answers_the_suggestion_unless_its_name_or_header_says_otherwise(take):
    assert take("decay 7.txt", counts(1)).setting == PENDING
    assert take("Buffer_2.txt", counts(1)).setting == PENDING | {"sample": "buffer"}
    assert "live_s" not in take("Buffer_2.txt", counts(1)).details
    header = "Emission wavelength: 550.2 nm\nLive time: 12\n"
    measurement = take("a.txt", counts(1), header=header)
    assert measurement.setting == PENDING | {"emission_nm": 550, "exposure_s": 12}
    assert measurement.details["live_s"] == 12 and measurement.seconds == pytest.approx(77.3)


@pytest.mark.parametrize(
    ("name", "header", "stated", "message"),
    [
        ("my dye in buffer.txt", "", {}, "contains buffer and my dye; rename"),
        (
            "buffer.txt",
            "",
            {"sample": "my dye"},
            "its name says buffer, but it was entered as my dye",
        ),
        ("a.txt", "Emission: 550 nm\n", {"emission_nm": 500}, "header has emission_nm = 550"),
        ("a.txt", "Emission: 600 nm\n", {}, "not allowed: emission_nm = 600"),
        ("a.txt", "Sync frequency: 10 MHz\n", {}, "recorded at 10 MHz.*is 20"),
        ("irf 2.txt", "", {}, "no usable instrument response.*as a dye's light"),
    ],
)
def test_a_contradiction_is_refused(take, name, header, stated, message):
    with pytest.raises(InputError, match=message):
        take(name, counts(1), (), header, **stated)


def test_the_log_and_the_report_warn_of_a_smoothed_file(tmp_path):
    smoothed = np.convolve(counts(1), np.ones(5) / 5, "same").round()
    run = create_run(write_study(tmp_path), tmp_path / "run", seed=1)
    for name, values in {"raw.txt": counts(2), "smooth.txt": smoothed}.items():
        labloop.tell(run, file=save(tmp_path / name, values), at=AT)
    with open_results(run) as results:
        lines = map(results.study.domain.describe, results.campaign.measurements)
        assert ["less noise than photon counts" in line for line in lines] == [False, True]
        (point,) = trust.files(results)
    assert point.tone == "warning" and point.text.startswith("smooth.txt: it has less noise")


def test_flat_light_is_left_out_unless_it_is_a_blanks(take):
    flat = np.random.default_rng(1).poisson(5000, 256)
    assert "do not rise at the pulse" in take("whitelight.txt", flat).suspect
    assert take("buffer.txt", flat).suspect is None
    assert take("a.txt", flat + counts(1, 200.0, photons=3e6)).suspect is None


def test_a_file_from_before_the_run_is_not_taken_again_and_needs_a_known_response(tmp_path):
    old = save(tmp_path / "old.txt", counts(1))
    text = (
        f"{STUDY}[[measurements]]\nfile = 'old.txt'\nat = {{ sample = 'my dye', exposure_s = 9 }}"
    )
    with pytest.raises(AlreadyTaken, match="lists it as an earlier"):
        labloop.load_study(write_study(tmp_path, text)).rig.exports.take(old, {}, AT, [])
    axis = 'bins = 256\nbin_width_ns = 0.1\nirf = { sample = "ludox" }\nsimulation = {}'
    with pytest.raises(InputError, match="old.txt: there is no IRF"):
        text = text.replace('"manual"', '"tcspc"').replace('irf = "irf.txt"', axis)
        labloop.load_study(write_study(tmp_path, text))


def test_counting_to_a_preset_peak_says_nothing_of_the_time(take):
    values = counts(1, photons=3e5)
    assert take("a.txt", values).details["live_s"] == 30
    assert "live_s" not in take("a.txt", values * 10_000 // values.max()).details


def test_no_photon_is_taken_twice(take):
    first = take("a.txt", counts(1), header="Live time: 10\n")
    for name, values in [("a.txt", counts(1)), ("copy.txt", counts(1)), ("b.txt", counts(1)[:-1])]:
        with pytest.raises(AlreadyTaken, match="measurement 1"):
            take(name, values, [first])
    assert take("a.txt", counts(1), [replace(first, status=Status.RETRACTED)]).suspect is None
    assert (take("a.txt", counts(2), [first]).values == counts(2)).all()

    told, total = [first], counts(1)
    for seed in (2, 3):  # The file is saved again as it grows.
        total = total + counts(seed)
        told.append(take("a.txt", total, told, f"Live time: {10 * seed}\n"))
        assert (told[-1].values == counts(seed)).all() and told[-1].details["live_s"] == 10
    with pytest.raises(AlreadyTaken, match="measurement 3"):
        take("a.txt", total, told)


def test_a_moved_response_is_asked_for_and_then_goes_with_later_decays(take):
    told = [take("a.txt", counts(1))]
    told.append(take("b.txt", counts(2, centre_ns=3.2), told))
    assert "moved by +0." in told[-1].suspect and '"irf" in its name' in told[-1].suspect
    told.append(take("Prompt 2.txt", counts(3, None, 3.2), told))
    assert told[-1].status is Status.CALIBRATION
    later = take("c.txt", counts(4, centre_ns=3.2), told)
    assert later.suspect is None and later.details["irf"]["counts"] == told[-1].values.tolist()
    other_dye = take("d.txt", counts(5, 2.5, 3.2), [*told, later])
    assert "right cuvette" in other_dye.suspect


def test_a_study_runs_by_the_commands_that_it_prints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path)
    answer = CliRunner().invoke(app, ["suggest", "study.toml", "--out", "night 1", "--seed", "1"])
    for values in (counts(1, photons=0), counts(2)):
        save(tmp_path / "F", values)
        words = shlex.split(answer.output.rpartition("Then: labloop ")[2])
        answer = CliRunner().invoke(app, words)
        assert answer.exit_code == 0, answer.output
    labloop.tell("night 1", file=save(tmp_path / "new irf.txt", counts(3, None, 4.0)))
    status = labloop.tell(
        "night 1", {"sample": "my dye"}, file=save(tmp_path / "F", counts(4, 3, 4))
    )
    assert [m["setting"]["sample"] for m in status["measurements"]] == [
        "buffer",
        "my dye",
        "irf",
        "my dye",
    ]
    assert ", 4 measurements, " in describe_status(status)
    # A shift of five widths, which no allowance covers, leaves the lifetime as it is.
    assert status["leader"] == "one"
    tau = status["hypotheses"]["one"]["parameters"]["tau1_ns"]
    assert abs(tau["mean"] - 3) < 2 * tau["sd"] < 0.5
    longer = save(tmp_path / "F", 30 + counts(5, 3, 4, 2e6))
    assert "only the added" in labloop.tell("night 1", AT, file=longer)["notices"][0]
    labloop.retract("night 1")
    status = labloop.tell("night 1", AT, file=longer, again=True)
    assert status["measurements"][-1]["total"] == (30 + counts(5, 3, 4, 2e6)).sum()
    again = labloop.reanalyse("night 1", "again")
    assert np.isclose(again["hypotheses"]["one"]["parameters"]["tau1_ns"]["mean"], 3, atol=0.2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('irf = "irf.txt"', "", "instrument.irf: this key is missing"),
        ('"irf.txt"', '{ sample = "ludox" }', "instrument.irf.file is missing"),
        ("repetition_mhz = 20", "", "repetition_mhz: add"),
        ("repetition_mhz", "watch_folder = 'nowhere'\nrepetition_mhz", "no folder .*nowhere"),
    ],
)
def test_a_faulty_table_is_explained(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        labloop.check(write_study(tmp_path, STUDY.replace(old, new)))
