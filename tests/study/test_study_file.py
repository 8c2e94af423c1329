import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labloop
from labloop.core.errors import InputError
from labloop.core.space import Range
from labloop.study.document import parse_document
from labloop.study.load import rebuilt_study
from tests.campaign.studies import CURVE, LINE, TEXT, build, write


def test_defaults_are_the_stated_ones(tmp_path):
    study = labloop.load_study(write(tmp_path))
    stop = study.stop
    assert (stop.threshold, stop.decisive, stop.max_measurements) == (3.2, 100, 100)
    assert (stop.max_hours, stop.checks) == (12, 3)
    assert study.prior == (0.5, 0.5)
    assert (study.deciding.utility, study.deciding.method) == ("kl", "variational")


def test_a_budget_in_one_unit_is_not_cut_short_by_the_other():
    assert build(stop={"max_hours": 48}).stop.max_measurements == 100_000
    assert build(stop={"max_measurements": 3000}).stop.budget_s == math.inf


def test_overrides_take_numbers_bare_words_tables_and_list_positions(tmp_path):
    overrides = [
        "stop.max_measurements=7",
        "stop.threshold=very strong",
        "hypotheses.line.mean=2 * b * x",
        "hypotheses.line.weight=3",
        "design.x={min=1, max=9, log=true}",
        "measurements.0.value=-4",
    ]
    path = write(tmp_path, "[[measurements]]\nat = { x = 1 }\nvalue = 2")
    study = labloop.load_study(path, overrides)
    assert (study.stop.max_measurements, study.stop.threshold) == (7, 32)
    assert study.prior == (0.75, 0.25)
    assert study.space.variables["x"] == Range(1, 9, None, True)
    assert study.earlier[0].values.tolist() == [-4]


@given(st.text(max_size=30))
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
def test_any_override_is_applied_or_explained(text):
    try:
        assert "value" in parse_document(TEXT, "study.toml", [f"stop.value={text}"])["stop"]
        parse_document(TEXT, "study.toml", [text])
    except InputError as error:
        assert str(error).startswith(f"--set {text}")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stop.treshold=3", "did you mean 'threshold'"),
        ("stop.threshold=substantal", "did you mean 'substantial'"),
        ("stop.threshold=0.5", "stop.threshold"),
        ("stop.max_hours=nan", "stop.max_hours"),
        ("stop.max_measurements=true", "stop.max_measurements"),
        ("serach.utility=kl", "did you mean 'search'"),
        ("search.utility=helinger2", "did you mean 'hellinger2'"),
        ("search.utility=variance_reduction", r"needs a \[target\]"),
        ("search.estimator=linearised", "cannot give kl"),
        ("inference.particles=1e9", "inference.particles"),
        ("design.x={min=3, max=1}", "min must be below max"),
        ("design.x={min=0, max=1, log=true}", "min above 0"),
        ("design.x={choices=[1, 1]}", "listed twice"),
        ("design.x={choices=[1, 'a']}", "numbers or words"),
        ("design.x=[1, 2]", "a variable is a table"),
        ("design.constraint=['x > 1']", "did you mean 'constraints'"),
        ("design.constraints=['x > 9']", "no setting meets"),
        ("design.constraints=['y > 1']", "unknown name 'y'"),
        ("design.cost=x - 2", "must be finite and not negative"),
        ("hypotheses.line.weight=0", "positive number"),
        ("hypotheses.line=3", "hypotheses.line"),
        ("alerts.url=x", "LABLOOP_ALERTS"),
        ("fret.donor=CFP", "hypotheses"),
        ("measurements={at={y=1}, value=1}", "unknown variable 'y'"),
        ("measurements={at={x=1}}", "exactly one of"),
        ("measurements={file='none.csv'}", "relative to the study file"),
        ("plans.p={settings=[{x=9}]}", "not one of"),
        ("plans.p={settings=[{x=1}], weights=[1, 2]}", "one weight for each"),
        ("truths={hypothesis='lime', parameters={}}", "did you mean 'line'"),
        ("target={quantity='b', sd=1, relative_sd=1}", "not both"),
        ("target={quantity='b', relative_sd=1}", "for 1 %, write 0.01"),
    ],
)
def test_a_mistake_names_the_file_and_the_mend(tmp_path, override, message):
    with pytest.raises(InputError, match=message) as caught:
        labloop.load_study(write(tmp_path), [override])
    assert "study.toml" in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[design\n", "line 1"),
        (b"", "add at least one table"),
        ("# µ".encode("utf-16"), "save it as UTF-8"),
        (b"a = " + b"[" * 5000, "nest too deeply"),
        (b"#" * 4_000_001, "may be at most 4 MB"),
    ],
    ids=["syntax", "empty", "encoding", "nesting", "size"],
)
def test_an_unreadable_file_is_explained(tmp_path, content, message):
    (tmp_path / "study.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        labloop.load_study(tmp_path / "study.toml")


def test_a_file_saved_by_notepad_loads(tmp_path):
    (tmp_path / "study.toml").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert labloop.load_study(tmp_path / "study.toml").names == ("line", "curve")


@pytest.mark.parametrize(
    "table",
    [
        "x,value,sd\n1,1.5,0.1\n7,2.5,\n",
        "Kinetics, day 2\n\nX;Signal;SD\n1;1,5;0,1\n\n7;2,5;\n",
        "note\tvalue\tx\tsd\nfirst\t1.5\t1\t0.1\r\nsecond\t2.5\t7\tNA\r\n",
    ],
)
def test_earlier_measurements_come_from_tables_as_people_save_them(tmp_path, table):
    (tmp_path / "data.csv").write_bytes(table.encode())
    study = labloop.load_study(write(tmp_path, '[[measurements]]\nfile = "data.csv"'))
    found = [(m.setting, m.values.tolist(), m.details.get("sd")) for m in study.earlier]
    assert found == [({"x": 1}, [1.5], 0.1), ({"x": 7}, [2.5], None)]


def test_an_ambiguous_outcome_column_must_be_named(tmp_path):
    (tmp_path / "data.csv").write_text("x,raw,net\n1,2,3\n", encoding="utf-8")
    path = write(tmp_path, '[[measurements]]\nfile = "data.csv"')
    with pytest.raises(InputError, match="raw, net"):
        labloop.load_study(path)
    study = labloop.load_study(path, ["measurements.0.columns=['net']"])
    assert study.earlier[0].values.tolist() == [3]


def test_a_petab_table_gives_times_observables_and_errors(tmp_path):
    (tmp_path / "m.tsv").write_text(
        "observableId\tsimulationConditionId\tmeasurement\ttime\tnoiseParameters\n"
        "p_au\tc1\t0.5\t2\t0.05\ninput_au\tc1\t1\t2\t0.1\nt_au\tc1\t0.9\t4\tsigma\n"
        "p_au\tc2\t0.7\t2\t0.05\n",
        encoding="utf-8",
    )
    entry = {"file": str(tmp_path / "m.tsv"), "format": "petab"}
    tables = {
        "design": {"x": {"min": 0, "max": 9}, "observable": {"choices": ["p", "t"]}},
        "instrument": {"kind": "manual"},
    }
    with pytest.raises(InputError, match="p_au, input_au, t_au"):
        build(measurements=[entry], **tables)
    entry["observables"] = {"p_au": "p", "t_au": "t"}
    with pytest.raises(InputError, match="c1, c2"):
        build(measurements=[entry], **tables)
    study = build(measurements=[{**entry, "condition": "c1"}], **tables)
    assert [(m.setting, m.values[0], m.details) for m in study.earlier] == [
        ({"x": 2, "observable": "p"}, 0.5, {"sd": 0.05}),
        ({"x": 4, "observable": "t"}, 0.9, {}),
    ]


def test_a_study_is_rebuilt_from_its_inputs_after_the_files_are_gone(tmp_path):
    (tmp_path / "data.csv").write_text("x,value\n1,1.5\n", encoding="utf-8")
    path = write(tmp_path, '[[measurements]]\nfile = "data.csv"')
    inputs = labloop.load_study(path, ["stop.decisive=50"]).inputs
    path.unlink()
    (tmp_path / "data.csv").unlink()
    with rebuilt_study(inputs) as study:
        assert (study.stop.decisive, study.earlier[0].values[0]) == (50, 1.5)


def test_every_prefix_of_a_weighted_mix_is_near_its_weights():
    mix = {"settings": [{"x": 1}, {"x": 2}, {"x": 3}], "weights": [30, 20, 50]}
    order = [setting["x"] for setting in build(plans={"mix": mix}).plans["mix"].settings]
    for n in range(1, 50):
        counts = Counter(order[:n])
        assert all(abs(counts[x] - n * w) < 1 for x, w in ((1, 0.3), (2, 0.2), (3, 0.5)))


def test_python_functions_and_pymc_models_are_hypotheses_like_any_other():
    pymc = pytest.importorskip("pymc", reason="PyMC is not installed")
    with pymc.Model() as model:
        x = pymc.Data("x", np.zeros(1))
        pymc.Normal("y", pymc.Normal("b", 0, 2) * x, 0.2, observed=np.zeros(1))
    function = {"function": lambda x, b: b * x, "noise": LINE["noise"], "priors": LINE["priors"]}
    hypotheses = {"line": LINE, "function": function, "pymc": model, "curve": CURVE}
    campaign = labloop.Campaign(build(hypotheses=hypotheses))
    campaign.tell({"x": 2}, 3.0)
    variance = 16 + 0.04
    exact = -(9 / variance + math.log(2 * math.pi * variance)) / 2
    for name in ("line", "function", "pymc"):
        assert campaign.posteriors[name].log_evidence == pytest.approx(exact, abs=0.15)


def test_a_pymc_model_is_a_hypothesis_in_python():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, 1) * pm.Data("x", [0.0, 1.0]), 1, observed=[0.0, 0.0])
    study = labloop.build_study(design={"x": {"min": 0, "max": 1}}, hypotheses={"line": model})
    assert study.analysis.hypotheses[0].priors.names == ("a",)
