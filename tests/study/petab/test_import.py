"""Each feature of PEtab and SBML, against a closed form."""

import json
import math
import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

pytest.importorskip("petab")

import libsbml

import labloop
from labloop.cli.app import app
from labloop.models.formula import Formula, number, parse_formula, symbol
from labloop.study.petab.mathematics import TIME, MathReader
from labloop.study.petab.sbml import Names
from labloop.study.petab.writing import Writer
from tests.paths import SHARED
from tests.study.petab.problems import (
    Sbml,
    decay,
    estimated,
    imported,
    measured,
    normal_nll,
    observable,
    predictions,
    write,
)

TIMES = np.array([0.0, 1.0, 5.0])


def close(expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-7)


def nats(expected):
    return pytest.approx(expected, abs=0.02)


def test_scales_that_differ_by_row_give_the_true_rate(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for time in np.linspace(0, 10, 12):
        scale = 1 if time < 4 else 2
        value = scale * 2 * math.exp(-0.2 * time) + rng.normal(0, 0.02)
        rows.append(measured(time, value, observableParameters=scale))
    observables = [observable("y", "observableParameter1_y * A", 0.02)]
    result = imported(tmp_path, observables=observables, measurements=rows)
    suggestion = labloop.suggest(result["study"], tmp_path / "run", seed=1)
    k = suggestion["hypotheses"]["model"]["parameters"]["k"]
    assert abs(k["mean"] - 0.2) < 3 * k["sd"] < 0.006
    assert suggestion["setting"].keys() == {"condition", "observable", "time"}
    assert labloop.status(tmp_path / "run")["earlier_measurements"] == 12
    shown = CliRunner().invoke(app, ["status", str(tmp_path / "run")]).stdout
    assert ", 12 measurements from before the run" in shown


@pytest.mark.parametrize("level", [(2, 4), (3, 1), (3, 2)])
def test_compartments_amounts_stoichiometry_and_local_parameters(tmp_path, level):
    sbml = Sbml(volume=2.0, level=level, k=9.0)
    sbml.compartment("nucleus", 0.5)
    sbml.species("A", InitialAmount=6.0).species("B", 0.0, Compartment="nucleus")
    sbml.species("N", 1.5, HasOnlySubstanceUnits=True).species("E", 4.0, BoundaryCondition=True)
    sbml.reaction("k * A * E", {"A": 1, "E": 1}, {"B": 3}).reaction("k * N", {"N": 2}, k=0.05)
    names = ["A", "B", "N", "E"]
    result = imported(
        tmp_path,
        sbml,
        observables=[observable(f"y{name}", name) for name in names],
        measurements=[measured(t, name=f"y{name}") for name in names for t in TIMES],
    )
    a = 3 * np.exp(-0.2 * 4 / 2 * TIMES)
    exact = [*a, *(3 * (3 - a) * 2 / 0.5), *(3 * np.exp(-0.1 * TIMES)), 4, 4, 4]
    assert predictions(result, k=0.2) == close(exact)


def test_rules_functions_and_initial_assignments_that_read_species(tmp_path):
    sbml = Sbml(k=9.0, total=None, double=None, grown=1.0).species("A", 2.0).species("B")
    sbml.add("FunctionDefinition", "lambda(k, A, k * A)", Id="product")
    sbml.add("FunctionDefinition", "lambda(A, k, product(k, A) + A - A)", Id="law")
    sbml.reaction("law(A, k)", {"A": 1}, {"B": 1})
    sbml.add("AssignmentRule", "2 * A + time", Variable="double")
    sbml.add("InitialAssignment", "double + 1", Symbol="B")
    sbml.add("InitialAssignment", "A + B", Symbol="total")
    sbml.add("RateRule", "r0 / A", Variable="grown")
    observables = [observable("y", "B / total + double + grown")]
    result = imported(tmp_path, sbml, observables=observables, measurements=[*map(measured, TIMES)])
    a = 2 * np.exp(-0.2 * TIMES)
    assert predictions(result, k=0.2) == close((7 - a) / 7 + 2 * a + TIMES + 1 + 0.2 * TIMES)


def test_conversion_factors_and_a_stoichiometry_that_is_assigned(tmp_path):
    sbml = decay().species("B", 0.0, ConversionFactor="dose")
    sbml.model.getParameter("dose").setValue(10)
    reaction = sbml.model.getReaction(0)
    sbml.add("Product", to=reaction, Species="B", Id="n", Constant=True)
    sbml.add("InitialAssignment", "1 + 2", Symbol="n")
    result = imported(tmp_path, sbml, observables=[observable("y", "B")])
    assert predictions(result, k=0.2) == close(60 * (1 - np.exp(-0.2 * TIMES[1:])))


@pytest.mark.parametrize(
    "pulse",
    [
        "piecewise(0, time - 3 < 0, 1) - piecewise(1, 0 <= time - 3 - 1e-3, 0)",
        "piecewise(1, 3 - time <= 0 && -time + 3.001 > 0, 0)",
    ],
)
def test_a_pulse_far_shorter_than_a_step_is_not_missed(tmp_path, pulse):
    sbml = Sbml(k=9.0).species("A", 1.0).reaction(f"1000 * k * ({pulse})", {}, {"A": 1})
    assert imported(tmp_path, sbml)["nominal_nll"] == nats(normal_nll(1, [1, 1.2], 0.1))


def test_conditions_set_parameters_species_and_compartments(tmp_path):
    sbml = Sbml(k=9.0, dose=1.0).species("A", InitialAmount=2.0)
    result = imported(
        tmp_path,
        sbml.reaction("dose * k * A", {"A": 1}),
        parameters=[estimated("k", 0.2), estimated("a0", 5), estimated("low", 0.5, estimate=0)],
        conditions=[
            {"conditionId": "plain", "dose": "NaN"},
            {"conditionId": "named", "dose": "low", "A": "a0"},
            {"conditionId": "large", "dose": 3, "cell": 4},
            {"conditionId": "untried", "A": 7},
        ],
        measurements=[measured(2, condition=name) for name in ("plain", "named", "large")],
    )
    exact = [2 * math.exp(-0.4), 5 * math.exp(-0.2), 0.5 * math.exp(-0.3)]
    assert predictions(result, k=0.2, a0=5) == close(exact)
    assert "untried" in labloop.load_study(result["study"]).space.variables["condition"].values


def test_preequilibration_resets_and_steady_state_measurements(tmp_path):
    sbml = Sbml(k=9.0, dose=1.0).species("A", 2.0).species("B", 1.0)
    sbml.reaction("dose - k * A", {}, {"A": 1}).reaction("A - B", {}, {"B": 1})

    def row(time, before, during, name="y"):
        return measured(time, 1, name, during, preequilibrationConditionId=before)

    result = imported(
        tmp_path,
        sbml,
        conditions=[
            {"conditionId": "low", "dose": 1, "A": 50},
            {"conditionId": "high", "dose": 3},
            {"conditionId": "washed", "dose": 0, "A": 4},
        ],
        observables=[observable("y", "A"), observable("z", "B")],
        measurements=[
            *(row(2, "low", "high"), row(2, "", "high"), row(2, "high", "washed")),
            *(row("inf", "", "low"), row(0, "high", "washed", "z")),
        ],
    )
    left = math.exp(-0.4)
    assert predictions(result, k=0.2) == close([15 - 10 * left, 15 - 13 * left, 4 * left, 5, 15])
    settings = [each.setting["condition"] for each in labloop.load_study(result["study"]).earlier]
    assert settings == ["high_after_low", "high", "washed", "low_steady", "washed"]


def test_noise_from_numbers_parameters_and_the_observable_itself(tmp_path):
    result = imported(
        tmp_path,
        parameters=[estimated("k", 0.2), estimated("s", 0.3), estimated("b", 0.5)],
        observables=[
            observable("y", "A", "2 * noiseParameter1_y"),
            observable(
                "z", "A + observableParameter1_z", "noiseParameter1_z + noiseParameter2_z*z"
            ),
            observable("unmeasured", "2 * y"),
        ],
        measurements=[
            measured(0, 2.1, noiseParameters=0.1),
            measured(1, 1.5, noiseParameters=0.2),
            measured(5, 1.0, "z", observableParameters="b", noiseParameters="s;0.1"),
            measured(5, 1.2, "z", observableParameters=0.25, noiseParameters="0.4; s"),
        ],
    )
    means = 2 * np.exp(-0.2 * np.array([0, 1, 5, 5])) + [0, 0, 0.5, 0.25]
    sds = [0.2, 0.4, 0.3 + 0.1 * means[2], 0.4 + 0.3 * means[3]]
    assert result["nominal_nll"] == nats(normal_nll([2.1, 1.5, 1.0, 1.2], means, sds))
    choices = labloop.load_study(result["study"]).space.variables["observable"].values
    assert choices == ("y", "z_1", "z_2", "unmeasured")


@pytest.mark.parametrize("scales", [("log", "log10"), ("log10", "lin"), ("lin", "log")])
def test_transformations_give_the_density_of_the_measurements_as_they_are(tmp_path, scales):
    values, sds = [3.0, 1.5, 0.4], [0.1, 0.3, 0.25]
    result = imported(
        tmp_path,
        parameters=[estimated("k", 0.2), estimated("s", 0.25)],
        observables=[
            observable("y", "A", "noiseParameter1_y", observableTransformation=scales[0]),
            observable("z", "A", "s", observableTransformation=scales[1]),
        ],
        measurements=[
            measured(0, 3.0, noiseParameters=0.1),
            measured(1, 1.5, noiseParameters=0.3),
            measured(5, 0.4, "z"),
        ],
    )
    exact = 0
    for scale, y, t, sd in zip([scales[0], *scales], values, TIMES, sds, strict=True):
        mean, sigma = 2 * math.exp(-0.2 * t), sd * (math.log(10) if scale == "log10" else 1)
        law = stats.norm(mean, sd) if scale == "lin" else stats.lognorm(sigma, scale=mean)
        exact -= law.logpdf(y)
    assert result["nominal_nll"] == nats(exact)


def test_priors_have_their_type_and_scale_and_keep_within_the_bounds(tmp_path):
    # Each one's type, scale and parameters, the function under which it has a law, and that law.
    cases = [
        ("", "lin", "", np.array, stats.uniform(0, 100)),
        ("", "log10", "", np.log10, stats.uniform(-3, 5)),
        ("uniform", "log10", "50;200", np.array, stats.uniform(50, 150)),
        ("parameterScaleUniform", "log10", "-1;1", np.log10, stats.uniform(-1, 2)),
        ("normal", "log10", "1;20", np.array, stats.norm(1, 20)),
        ("laplace", "lin", "90;10", np.array, stats.laplace(90, 10)),
        ("logNormal", "log10", "3;2", np.log, stats.norm(3, 2)),
        ("logLaplace", "lin", "0;4", np.log, stats.laplace(0, 4)),
        ("parameterScaleNormal", "log10", "1;2", np.log10, stats.norm(1, 2)),
        ("parameterScaleLaplace", "log", "-5;1", np.log, stats.laplace(-5, 1)),
    ]
    rows = [
        estimated(f"p{i}", 60, objectivePriorType=t, parameterScale=s, objectivePriorParameters=a)
        for i, (t, s, a, _, _) in enumerate(cases)
    ]
    result = imported(tmp_path, parameters=[estimated("k", 0.2), *rows])
    [hypothesis] = labloop.load_study(result["study"]).analysis.hypotheses
    draws = hypothesis.parameters(hypothesis.sample_prior(4000, np.random.default_rng(1)))
    for index, (*_, scaled, law) in enumerate(cases):
        low, high = law.cdf(scaled([0.001, 100]))
        shares = (law.cdf(scaled(draws[f"p{index}"])) - low) / (high - low)
        assert stats.kstest(shares, "uniform").pvalue > 1e-3, cases[index]
    assert result["nominal_nll"] == nats(normal_nll(1, 2 * np.exp(-0.2 * TIMES[1:]), 0.1))


def test_a_nominal_value_may_be_on_a_bound_or_missing(tmp_path):
    on_bound = imported(tmp_path / "a", parameters=[estimated("k", 0.001)])
    assert on_bound["nominal_nll"] == nats(normal_nll(1, 2 * np.exp(-0.001 * TIMES[1:]), 0.1))
    assert imported(tmp_path / "b", parameters=[estimated("k", "")])["nominal_nll"] is None


def test_names_that_mean_something_else_in_a_study(tmp_path):
    names = {"lambda": 1.0, "in": 2.0, "in_": 3.0, "mean": 4.0, "condition": 5.0, "exp": 6.0}
    sbml = Sbml(k=9.0, pi=7.0, **names).species("A", 2.0).reaction("k * A * in / 2", {"A": 1})
    formula = "A + lambda + 10*in + 1e2*in_ + mean*condition + exp * exp(0) + pi + time**2 + ln(1)"
    result = imported(
        tmp_path,
        sbml,
        parameters=[estimated("k", 0.2), estimated("in", 2)],
        observables=[observable("y", formula + " + piecewise(1, time > 2 && A < 9, 0)", 1)],
    )
    exact = 2 * np.exp(-0.2 * TIMES[1:]) + 354 + TIMES[1:] ** 2 + [0, 1]
    assert predictions(result, k=0.2, in__=2) == close(exact)
    assert result["nominal_nll"] == pytest.approx(normal_nll(1, exact, 1), abs=0.05)


def test_hundreds_of_terms_conditions_and_observable_parameters(tmp_path):
    sbml = Sbml(k=9.0, dose=1.0).species("A", 2.0)
    sbml.reaction(" + ".join(["dose * k * A / 250"] * 250), {"A": 1})
    n = np.arange(1, 241)
    result = imported(
        tmp_path,
        sbml,
        conditions=[{"conditionId": f"c{i}", "dose": i / 100} for i in n],
        observables=[observable("y", "observableParameter1_y * A")],
        measurements=[measured(1, condition=f"c{i}", observableParameters=i) for i in n],
    )
    assert predictions(result, k=0.2) == close(n * 2 * np.exp(-0.002 * n))


def test_more_reactions_than_a_study_has_definitions(tmp_path):
    sbml = Sbml(k=9.0).species("A", 2.0)
    for _ in range(520):
        sbml.reaction("k * A / 520", {"A": 1})
    result = imported(tmp_path, sbml, observables=[observable("y", "A + 520 * r0")])
    assert result["nominal_nll"] == nats(normal_nll(1, 2.4 * np.exp(-0.2 * TIMES[1:]), 0.1))


@pytest.mark.parametrize("column", ["preEquilibrationConditionId", "observableParameter"])
def test_a_misspelt_optional_column_is_not_ignored(tmp_path, column):
    with pytest.raises(labloop.InputError, match=f"no column {column}; did you mean"):
        imported(tmp_path, measurements=[measured(1, **{column: "c"})])


def test_a_model_without_species(tmp_path):
    result = imported(tmp_path, Sbml(k=9.0), observables=[observable("y", "k * time")])
    assert result["nominal_nll"] == nats(normal_nll(1, [0.2, 1], 0.1))


def test_the_tolerance_is_tightened_where_the_noise_is_small(tmp_path):
    exact = 2 * np.exp(-0.2 * TIMES)
    rows = [measured(t, y) for t, y in zip(TIMES, exact, strict=True)]
    result = imported(tmp_path, observables=[observable("y", "A", 1e-6)], measurements=rows)
    assert result["nominal_nll"] == nats(normal_nll(exact, exact, 1e-6))


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name}(0.4)" for name in ("sec", "csc", "cot", "sech", "csch", "coth", "ln", "log10")),
        *(f"arc{name}(0.4)" for name in ("sin", "cos", "tan", "sinh", "tanh")),
        *("arccosh(1.4)", "log(2, 5)", "root(3, 5)", "sqrt(5)", "abs(-2)", "pow(2, 0.3)"),
        *("xor(true, 1 < 2)", "xor(false, true)", "!(1 > 2)", "1 < 2 < 2", "exponentiale * pi"),
        *("piecewise(1, false, 2, 3 != 4, 5)", "-(2 - 3) / 4 / 5", "1.25e-7"),
    ],
)
def test_mathml_has_the_value_that_libsbml_gives_it(text):
    node, sbml = libsbml.parseL3Formula(text), Sbml()
    expected = libsbml.SBMLTransforms.evaluateASTNode(node)
    assert MathReader(sbml.model, "").read(node, {})({}) == pytest.approx(expected, rel=1e-12)


_ARITY = {"negative": 1, "not": 1, "abs": 1, "where": 3}
_ARITY |= dict.fromkeys(["+", "-", "*", "/", "**", "<", "==", "and", "or", "max"], 2)
_formulas = st.recursive(
    st.sampled_from([number(2), number(-3), number(0), symbol("in"), symbol(TIME)]),
    lambda inner: st.one_of(
        st.tuples(*[inner] * n).map(lambda operands, name=name: Formula(name, operands))
        for name, n in _ARITY.items()
    ),
    max_leaves=12,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(_formulas)
def test_a_written_formula_reads_back_with_the_same_value(formula):
    text = tomllib.loads(Writer(Names(["in"])).entry("f", formula))["f"]
    value = parse_formula(text, ["in_", "time"], "")({"in_": 0.7, "time": 1.9})
    np.testing.assert_equal(value, formula({"in": 0.7, TIME: 1.9}))


def test_the_command_reports_the_study_and_never_overwrites_an_edited_one(tmp_path):
    problem = write(tmp_path / "Brännmark µ")
    arguments = ["init", str(problem), str(tmp_path / "new")]
    shown = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert shown["nominal_nll"] == nats(normal_nll(1, 2 * np.exp(-0.2 * TIMES[1:]), 0.1))
    assert shown["study"] == str(tmp_path / "new" / "problem.toml")
    (tmp_path / "new" / "problem.toml").write_text("# mine", "utf-8")
    with pytest.raises(labloop.InputError, match="will not overwrite"):
        labloop.init(problem, tmp_path / "new")


@pytest.mark.parametrize(
    ("name", "nll"),
    [
        ("Boehm_JProteomeRes2014", 138.222),
        ("Bruno_JExpBot2016", -46.688),
        ("Fiedler_BMCSystBiol2016", -58.584),
        ("Brannmark_JBC2010", 141.889),
    ],
)
def test_published_problems_have_their_published_likelihood(tmp_path, name, nll):
    problem = SHARED / "data" / "petab" / name / f"{name}.yaml"
    if not problem.exists():
        pytest.skip("the public data are not here")
    assert labloop.init(problem, tmp_path)["nominal_nll"] == nats(nll)
