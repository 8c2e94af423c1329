import csv
import shutil

import numpy as np
import pytest

import labloop
from labloop.core.errors import InputError
from labloop.instruments.basic import Unobserved
from labloop.study.data.earlier import SkippedRowsWarning
from labloop.study.data.rows import open_rows, rows_of
from tests.campaign.studies import TEXT, write
from tests.paths import ROOT
from tests.runtime.test_manual import command
from tests.tcspc.readers.test_exports import write_xlsx

STUDY = TEXT.replace("choices = [0, 1, 2, 3]", "min = 0, max = 3").replace("400", "200")
PLATE = "Well,x,value,Lot\nA1,3,4.51,007\nA2,2,3.02,=1+1\nA3,1,9.99,-5\nA4,0.3,0.47,\nA5,1.5,2.2,\n"


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def table(folder, text, name="plate.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def values(result):
    return [each["value"] for each in result["measurements"] if not each["suspect"]]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plates")
    labloop.suggest(write(folder, text=STUDY), folder / "new", seed=1)
    shutil.copytree(folder / "new", folder / "told")
    labloop.tell(folder / "told", file=table(folder, PLATE))
    return folder


@pytest.fixture
def new(template, tmp_path):
    return shutil.copytree(template / "new", tmp_path / "new")


@pytest.fixture
def told(template, tmp_path):
    return shutil.copytree(template / "told", tmp_path / "told")


def read(path, design=None, **options):
    study = labloop.build_study(
        design=design or {"x": {"min": 0, "max": 3}},
        hypotheses={"flat": {"mean": "a", "noise": "normal(1)", "priors": {"a": "normal(0, 1)"}}},
    )
    variables = study.space.variables
    return rows_of(open_rows(path, variables, {}, **options), variables, options.get("columns", ()))


def test_a_filled_worklist_earns_a_verdict_and_is_not_overwritten(new, tmp_path):
    path = tmp_path / "lists" / "plate.csv"
    result = command("suggest", new, "--batch", 14, "--csv", path, "--json")
    listed = rows(path)
    assert [row["well"] for row in listed[11:]] == ["A12", "B1", "B2"]
    assert [{"x": float(row["x"])} for row in listed] == result["settings"]
    lines = [f"{row['well']},{row['x']},{1.5 * float(row['x']) + 0.01}\n" for row in listed]
    path.write_text("well,x,value\n" + "".join(lines), encoding="utf-8")
    assert "Enter them first" in command("suggest", new, "--csv", path, status=2)
    assert labloop.tell(new, file=path)["verdict"] == "line"
    assert "has stopped" in command("suggest", new, "--csv", path)
    labloop.export(new)
    exported = rows(new / "export" / "measurements.csv")
    assert [row["well"] for row in exported] == [row["well"] for row in listed]
    is_check = ["test the hypotheses" in row["chosen_as"] for row in exported]
    assert sum(is_check) == 3 and is_check[-3:] != [True] * 3


@pytest.mark.parametrize("cell", ["", "OVRFLW", "#N/A", "#DIV/0!", "OVER", ">4.0", "NaN", "****"])
def test_a_well_with_no_reading_is_skipped_with_a_notice(tmp_path, cell):
    found = read(table(tmp_path, f"Well,x,value\nA1,1,1.5\nA2,2,{cell}\nA3,3,4.5\nA4,,\n,,\n"))
    assert [each.values[0] for _, each in found.found] == [1.5, 4.5]
    assert f"line 3 (A2, {cell or 'empty'})" in found.notices[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,value\n1,1.5\n2,3.O\n3,4\n", "line 3.*'3.O'"),
        ("Well,x,value\nA1,1,1.5\nA2,,3\n", "line 3: column x"),
        ("x,value,rate\n1,,1.5\n", "no value that can be used.*--column"),
        ("Well,x\n1,1\n2,3\n", "cannot tell which column"),
        ("x,Rate,plate\n1,0.07 AU,1\n2,-0.1 AU,1\n", "cannot tell which column"),
        ("x,Rate,plate\n1,AU,1\n2,AU,1\n3,AU,1\n", "cannot tell which column"),
        ("x,replicate,rate\n1,1,\n2,1,OVRFLW\n", "cannot tell which column"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(table(tmp_path, text))


def test_what_a_spreadsheet_does_to_settings_is_undone(tmp_path):
    design = {"x": {"choices": [1 / 3, 1]}, "mg": {"choices": ["+Mg", "false"]}}
    path = table(tmp_path, "Well;X;mg;Rate\nA1;0,333333333;'+Mg;1,5\nA2;1;FALSE;2\n")
    found = [(each.setting, each.values[0]) for _, each in read(path, design).found]
    assert found == [({"x": 1 / 3, "mg": "+Mg"}, 1.5), ({"x": 1, "mg": "false"}, 2)]


def test_a_workbook_is_told_by_its_sheet_and_column(new, tmp_path):
    plate = [["x", "blank", "rate"], [1, 0.1, 1.52], [2, 0.2, "OVRFLW"], [3, 0.1, 4.4]]
    book = write_xlsx(tmp_path / "day.xlsx", {"Notes": [["by hand"]], "A": plate, "B": plate[:2]})
    assert "--sheet" in command("tell", new, "--file", book, "--column", "rate", status=2)
    result = labloop.tell(new, file=book, column="rate", sheet="A")
    assert values(result) == [1.52, 4.4] and "OVRFLW" in result["notices"][0]


def test_an_outlier_is_named_by_its_well(told):
    assert "it is Well A3, on line 4 of plate.csv" in labloop.status(told)["explanation"]


def test_a_file_told_twice_is_refused_however_it_was_saved(told, tmp_path):
    header, *lines = PLATE.replace(",", ";").splitlines(keepends=True)
    for text in (PLATE, header + "".join(lines[::-1]), header + "".join(lines[:3])):
        with pytest.raises(InputError, match="told already, as measurements 1 to"):
            labloop.tell(told, file=table(tmp_path, text, "copy.csv"))
    assert len(values(labloop.tell(told, file=tmp_path / "copy.csv", again=True))) == 8


def test_a_corrected_file_adds_only_what_is_new(told, tmp_path):
    corrected = table(tmp_path, PLATE.replace("9.99", "1.49"))
    with pytest.raises(InputError, match="retract its measurement"):
        labloop.tell(told, file=corrected)
    labloop.retract(told, 3)
    result = labloop.tell(told, file=corrected)
    assert values(result) == [4.51, 3.02, 0.47, 2.2, 1.49] and "4 rows" in result["notices"][0]


def test_a_parameter_at_the_edge_of_its_prior_is_named(told, tmp_path):
    assert labloop.retract(told, 3)["at_prior_edge"] == []
    narrow = "hypotheses.line.priors.b=uniform(-20, 1.5)"
    said = command("reanalyse", told, "--out", tmp_path / "narrow", "--set", narrow)
    assert "Verdict: line" in said and "push b of line into the outer 1 %" in said


def test_a_spent_budget_is_raised_by_suggest(tmp_path):
    run, short = tmp_path / "run", ["stop.max_measurements=1"]
    labloop.suggest(write(tmp_path, text=STUDY), run, seed=1, overrides=short)
    assert "raise the budget" in labloop.tell(run, {"x": 1}, 1.5)["notices"][0]
    assert "reanalyse" in command("suggest", run, "--set", "stop.decisive=5", status=2)
    result = labloop.suggest(run, batch=2, overrides=["stop.max_measurements=3"])
    assert result["state"] == "waiting" and len(result["settings"]) == 2


def test_small_counts_may_recur_on_another_plate(new, tmp_path):
    labloop.tell(new, file=table(tmp_path, "x,value\n0,0\n2,3\n"))
    assert values(labloop.tell(new, file=table(tmp_path, "x,value\n2,3\n0,0\n"))) == [0, 3, 3, 0]


def test_an_export_keeps_the_users_columns_and_loads_without_what_was_retracted(told, new):
    labloop.retract(told, 3)
    labloop.tell(told, {"x": 2.5}, [3.7, 3.8], sd=0.3)
    labloop.export(told)
    exported = told / "export" / "measurements.csv"
    assert not rows(exported)[0]["chosen_as"]
    assert [row["Lot"] for row in rows(exported)[:3]] == ["007", "'=1+1", "-5"]
    assert values(labloop.tell(new, file=exported)) == [4.51, 3.02, 0.47, 2.2, None]
    labloop.export(new)
    again = rows(new / "export" / "measurements.csv")
    assert list(again[0]) == list(rows(exported)[0]) and again[1]["Lot"] == "'=1+1"
    study = write(told, '[[measurements]]\nfile = "export/measurements.csv"', STUDY)
    with pytest.warns(SkippedRowsWarning, match="A3, retracted"):
        earlier = labloop.load_study(study).earlier
    assert [each.values.tolist() for each in earlier] == [[4.51], [3.02], [0.47], [2.2], [3.7, 3.8]]
    assert earlier[-1].details["sd"] == [0.3, 0.3]


def test_a_worklist_of_decays_names_their_files(tmp_path):
    study = labloop.load_study(ROOT / "config/lifetimes.toml", ["inference.particles=100"])
    run, path = tmp_path / "run", tmp_path / "list.csv"
    first, second, *_ = labloop.suggest(study, run, batch=4, csv=path, seed=1)["settings"]
    assert sorted(row["sample"] for row in rows(path)) == ["buffer", "dye", "sample", "sample"]
    lines, twin = path.read_text(encoding="utf-8").splitlines(), study.rig.twin(0)
    for line, setting in ((1, first), (2, second)):
        np.savetxt(tmp_path / f"{line}.txt", twin.acquire(setting, Unobserved()).values, fmt="%d")
        lines[line] += f"{line}.txt"
        result = labloop.tell(run, file=table(tmp_path, "\n".join(lines), path.name))
        assert "skipped 3 rows" in result["notices"][0]
    assert [each["setting"] for each in result["measurements"]] == [first, second]
    with pytest.raises(InputError, match="no file that is new"):
        labloop.tell(run, file=path)
