import math
from dataclasses import replace

import pytest

from labloop.campaign.beliefs import Beliefs
from labloop.reports.results import open_results
from labloop.runtime.runs import open_run
from labloop.tcspc.report import sensitivity
from tests.reports.runs import DECAYS, FORMULA, HTML, make_run, simulated

TWO_LIFETIMES = "parameters = { tau1_ns = 1.0, tau2_ns = 4.0, amplitude1 = 0.5 }"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    study = DECAYS.replace('truth = "single"', f"truth = '{HTML}'")
    study = study.replace("parameters = { tau1_ns = 3.0 }", TWO_LIFETIMES)
    study += '[stop]\nchecks = 0\n[analysis]\npolarisation = "magic_angle"\nscatter = 0\n'
    readings = [simulated({"exposure_s": 10.0, "sample": FORMULA})]
    folder = make_run(tmp_path_factory.mktemp("two"), study, readings)
    with open_run(folder, write=True) as run:
        assert run.decide().data["verdict"] == HTML
    return folder


@pytest.fixture
def results(folder):
    with open_results(folder) as results:
        yield results


def section(results):
    return list(results.presenter.sections()["What was assumed"]())


def test_an_instrument_term_that_the_study_fixes_is_listed(results):
    assumed = {subject: text for subject, text, *_ in section(results)[0].rows}
    assert assumed["Set in the study"] == "scatter, in place of the defaults"


def test_a_verdict_is_tested_against_more_impurity(results, monkeypatch):
    factors = []

    def noted(log_factor):
        factors.append(math.exp(log_factor))
        return ""

    monkeypatch.setattr(sensitivity, "bayes_factor", noted)
    _, sentence, table = section(results)
    assert f"before {HTML} is no longer decisively ahead of single" in sentence.text
    assert [row[0] for row in table.rows] == [f"Impurities were 0 ± {n} %" for n in (1, 2, 5)]
    assert factors == sorted(factors, reverse=True) and factors[0] > 1000 * factors[-1]
    assert [row[2] for row in table.rows] == ["Yes" if f >= 100 else "No" for f in factors]


def test_an_analysis_that_did_not_converge_does_not_confirm_a_verdict(results, monkeypatch):
    def stuck(question, beliefs, *arguments):
        best, second = beliefs.posteriors
        return Beliefs((best, replace(second, converged=False)), beliefs.prior)

    monkeypatch.setattr(sensitivity, "reanalyse", stuck)
    assert section(results)[-1].rows == [("Impurities were 0 ± 1 %", "unconverged", "Unknown")]


@pytest.mark.parametrize("nats", [1.0, 20.0])
def test_the_top_of_the_report_names_an_assumption_that_removes_the_verdict(
    results, monkeypatch, nats
):
    def weaker(question, beliefs, *arguments):
        best, second = beliefs.posteriors
        return Beliefs(
            (best, replace(second, log_evidence=best.log_evidence - nats)), beliefs.prior
        )

    monkeypatch.setattr(sensitivity, "reanalyse", weaker)
    found = [point.text for point in results.presenter.trust() if point.topic == "Assumptions"]
    assert len(found) == (nats < math.log(100))
    assert all("would be 2.72 if impurities were 0 ± 1 %" in text for text in found)
