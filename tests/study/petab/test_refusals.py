"""What a PEtab problem may not have is named, and nothing is written."""

import pytest

pytest.importorskip("petab")

import libsbml

import labloop
from tests.study.petab.problems import YAML, decay, estimated, measured, observable, write


def refused(problem, message):
    with pytest.raises(labloop.InputError, match=message):
        labloop.init(problem, problem.parent / "study")
    assert not (problem.parent / "study").exists()


def event(sbml):
    added = sbml.add("Event", Id="bolus", UseValuesFromTriggerTime=True)
    sbml.add("Trigger", "time > 1", to=added, InitialValue=True, Persistent=True)


def package(sbml):
    sbml.document.enablePackage(libsbml.CompExtension.getXmlnsL3V1V1(), "comp", True)
    sbml.document.setPackageRequired("comp", True)


def endless(sbml):
    sbml.add("FunctionDefinition", "lambda(x, x + x)", Id="f")
    sbml.reaction("f(" * 40 + "A" + ")" * 40, {"A": 1})


def recursive(sbml):
    sbml.add("FunctionDefinition", "lambda(x, f(x))", Id="f")
    sbml.reaction("f(A)", {"A": 1})


MODELS = {
    "the event bolus": event,
    "the SBML package comp": package,
    "an algebraic rule": lambda sbml: sbml.add("AlgebraicRule", "dose - A"),
    "r1: the function delay": lambda sbml: sbml.reaction("delay(A, 1)", {"A": 1}),
    "r1: the function floor": lambda sbml: sbml.reaction("floor(time)", {"A": 1}),
    "r1: the function rateOf": lambda sbml: sbml.reaction("rateOf(A)", {"A": 1}),
    "compartment cell changes": lambda sbml: sbml.add("RateRule", "1", Variable="cell"),
    "B has no initial value": lambda sbml: sbml.species("B"),
    "typo has no value": lambda sbml: sbml.reaction("typo", {"A": 1}),
    "unknown species 'Z'": lambda sbml: sbml.reaction("1", {"Z": 1}),
    "depend on each other": lambda sbml: sbml.add("InitialAssignment", "A + 1", Symbol="A"),
    "101 states": lambda sbml: [sbml.species(f"S{index}", 0.0) for index in range(100)],
    "20000 terms": endless,
    "a function calls itself": recursive,
}


@pytest.mark.parametrize("message", MODELS)
def test_a_feature_of_the_model(tmp_path, message):
    MODELS[message](sbml := decay())
    refused(write(tmp_path, sbml), message)


@pytest.mark.parametrize(
    ("table", "row", "message"),
    [
        ("observables", observable("y", "A", noiseDistribution="laplace"), "noiseDistribution"),
        ("observables", observable("y", "A", observableTransformation="logit"), "'logit'"),
        ("observables", observable("y", "AA"), "unknown name 'AA'"),
        ("observables", observable("y", "2 A"), "cannot read the formula '2 A'"),
        ("observables", observable("y", "__import__('os').getcwd()"), "a formula may hold only"),
        ("observables", observable("y", "log(A, 2)"), "log takes 1 argument"),
        ("observables", observable('y"]', "A"), "only letters, digits"),
        ("measurements", measured(1, observableParameters=2), "observableParameters has 1"),
        ("measurements", measured(1, measurementType="ordinal"), "measurementType"),
        ("measurements", measured(1, observableTransformation="log"), "observableTransformation"),
        ("measurements", measured(1, preequilibrationConditionId="d"), "preequilibration"),
        ("measurements", measured(1, "OVRFLW"), "measurement must be a finite number"),
        ("measurements", measured(-1), "time is negative"),
        ("conditions", {"conditionId": "c", "doze": 1}, "'doze'.*dose"),
        ("conditions", {"conditionId": "c", "k": 1}, "parameter table sets k"),
        ("conditions", {"conditionId": "c", "dose": "2 * k"}, "neither a number nor a parameter"),
        ("parameters", estimated("A", 1), "A is a species"),
        ("parameters", estimated("k", 1, lowerBound=0), "lowerBound must be above 0"),
        ("parameters", estimated("k", 1, upperBound="inf"), "upperBound must be a finite"),
        ("parameters", estimated("k", 1, objectivePriorType="cauchy"), "'cauchy'"),
        ("parameters", estimated("k", 1, objectivePriorType="normal"), "objectivePriorParameters"),
        ("parameters", estimated("k", 1, priorDistribution="normal"), "priorDistribution"),
    ],
)
def test_a_cell_of_a_table(tmp_path, table, row, message):
    refused(write(tmp_path, **{table: [row]}), f"{table}.tsv, row 1: .*{message}")


def test_a_steady_state_of_a_model_that_reads_the_time(tmp_path):
    sbml = decay().reaction("exp(-time)", {}, {"A": 1})
    refused(write(tmp_path, sbml, measurements=[measured("inf")]), "time = inf is not supported")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("problem.yaml", YAML.replace("1", "2.0.0"), "format_version 2.0.0"),
        ("problem.yaml", YAML + "extensions: {sciml: {}}", "extensions"),
        ("problem.yaml", YAML.replace("[model.xml]", "[a, b]"), "one of sbml_files"),
        ("problem.yaml", YAML.replace("model.xml", "'file:///model.xml'"), "no file 'file:"),
        ("problem.yaml", "format_version: 1", "'parameter_file' is a required"),
        ("problem.yaml", "a: [", "not a PEtab problem"),
        ("problem.yaml", "", "not a PEtab problem"),
        ("model.xml", "<sbml", "not valid SBML"),
        ("conditions.tsv", "", "conditions.tsv: cannot read"),
        ("parameters.tsv", "a,b\n1,2\n", "parameterId"),
    ],
)
def test_a_file(tmp_path, file, text, message):
    problem = write(tmp_path)
    (tmp_path / file).write_text(text, "utf-8")
    refused(problem, message)
