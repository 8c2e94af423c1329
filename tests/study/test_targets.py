import numpy as np
import pytest

from labloop.core.errors import InputError
from labloop.core.space import Choices, Range
from labloop.models.parametric import analysis_of
from labloop.study.options import TargetOptions
from labloop.study.targets import build_target
from tests.models.building import T, X, build

K = np.array([0.7, 2.0, 30.0])
CHAIN = {
    "rates": {"A": "-k * A", "B": "k * A - 0.5 * B"},
    "initial": {"A": 1},
    "define": {"half_life": "log(2) / k", "both": "A + B"},
    "mean": "2 * B",
    "priors": {"k": "log_uniform(0.1, 100)"},
}
PEAK_TIME = np.log(K / 0.5) / (K - 0.5)


def b_at(t):
    return K / (K - 0.5) * (np.exp(-0.5 * t) - np.exp(-K * t))


def evaluate(hypothesis, variables, quantity, at=None, **parameters):
    options, analysis = TargetOptions(quantity=quantity, at=at or {}), analysis_of([hypothesis])
    equations = {hypothesis.name: hypothesis.equations}
    (target,) = build_target(options, analysis, equations, variables, "s").values()
    return target(hypothesis, hypothesis.priors.unconstrain(parameters))


@pytest.mark.parametrize(
    ("quantity", "exact"),
    [
        ("k", K),
        ("2 * half_life", np.log(4) / K),
        ("time_to_peak(B)", PEAK_TIME),
        ("time_to_peak(B, 5, 9)", [5, 5, 5]),
        ("time_to_peak(1 - both)", [10, 10, 10]),
        ("peak(mean)", 2 * b_at(PEAK_TIME)),
        ("area(A)", (1 - np.exp(-10 * K)) / K),
        ("area(B, 0, 60)", [2, 2, 2]),
        ("response_time(A, 0, 40)", np.log(2) / K),
        ("value_at(B, 3) / peak(B)", b_at(3) / b_at(PEAK_TIME)),
    ],
)
def test_quantities_of_a_two_step_chain_are_exact(quantity, exact):
    assert evaluate(build(T, **CHAIN), T, quantity, k=K) == pytest.approx(exact, rel=5e-3)


def test_a_formula_has_a_trajectory_too():
    hypothesis = build(mean="exp(-(x - c)^2)", priors={"c": "uniform(0, 10)"})
    centres = np.linspace(1, 9, 2500)
    assert evaluate(hypothesis, X, "time_to_peak(mean)", c=centres) == pytest.approx(
        centres, abs=1e-3
    )


def test_other_design_variables_are_fixed_by_at():
    variables = {"dose": Choices((1.0, 3.0)), "t": Range(0, 10)}
    hypothesis = build(variables, **{**CHAIN, "initial": {"A": "dose"}})
    found = evaluate(hypothesis, variables, "peak(B)", {"dose": 3}, k=K)
    assert found == pytest.approx(3 * b_at(PEAK_TIME), rel=1e-3)
    with pytest.raises(InputError, match="depends on dose, t; fix the others"):
        evaluate(hypothesis, variables, "peak(B)", k=K)


def test_a_failed_simulation_has_no_value():
    hypothesis = build(T, **{**CHAIN, "rates": {"A": "(k - 1) * A^2", "B": "A"}})
    assert np.isnan(evaluate(hypothesis, T, "time_to_peak(A)", k=K)).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("quantity", "message"),
    [
        ("kk", r"\(under h\): unknown name 'kk'; did you mean 'k'"),
        ("k * both", "both changes with the setting"),
        ("peak(B / peak(B))", "plain numbers"),
        ("value_at(B, k)", "plain numbers"),
        ("area(B, 5, 1)", "must end after it starts"),
        ([], "give 1 to"),
    ],
)
def test_a_quantity_that_is_no_single_number_is_refused(quantity, message):
    with pytest.raises(InputError, match=f"s: target.quantity.*{message}"):
        evaluate(build(T, **CHAIN), T, quantity, k=K)
