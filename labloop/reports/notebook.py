"""A campaign as a notebook shows it: DataFrames, figures and a summary in HTML."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

from jinja2 import Environment
from matplotlib.figure import Figure

from labloop.campaign.campaign import Campaign
from labloop.core.errors import InputError, did_you_mean
from labloop.core.wording import describe_probability, describe_target, typeset
from labloop.reports import style
from labloop.reports.blocks import TextTable, bayes_factor, between, number, sentence, with_error
from labloop.reports.plots.posteriors import posteriors_figure
from labloop.reports.plots.progress import evidence_figure
from labloop.reports.plots.readings import Readings, readings_figure, stated_sd, time_figure
from labloop.reports.presenter import Rows
from labloop.reports.results import CampaignResults

if TYPE_CHECKING:
    from pandas import DataFrame

Maker = TypeVar("Maker")

# It has no colours of its own, so it suits a light theme and a dark one.
_HTML = """{% set look = "text-align: left; padding: 0.2em 1em 0.2em 0.4em" %}
<div><p><b>{{ title }}</b></p>{% for line in lines %}<p>{{ line }}</p>{% endfor %}
{% for table in tables %}<table><thead><tr>
{% for cell in table.header %}<th style="{{ look }}">{{ cell }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in table.rows %}<tr>
{% for cell in row %}<td style="{{ look }}">{{ cell }}</td>{% endfor %}</tr>{% endfor %}
</tbody></table>{% endfor %}</div>"""


def table(campaign: Campaign, name: str) -> "DataFrame":
    from pandas import DataFrame

    makers: dict[str, Callable[[CampaignResults], Rows]] = {
        "measurements": _measurements,
        "hypotheses": _hypotheses,
        "parameters": _parameters,
        "draws": _draws,
        "fits": lambda results: _readings(results).rows(),
    }
    header, *rows = _chosen(makers, name, "table")(CampaignResults(campaign))
    return DataFrame(rows, columns=list(header))


def plot(campaign: Campaign, name: str, hypothesis: str | None) -> Figure:
    results = CampaignResults(campaign)
    if not results.ranked:
        raise InputError("the data rule out every hypothesis, so there is nothing to plot")
    if hypothesis is not None:
        _chosen(results.hypotheses, hypothesis, "hypothesis")
        if hypothesis not in results.ranked:
            raise InputError(f"the data rule out {hypothesis!r}, so it has nothing to plot")
        if name == "evidence":
            raise InputError("the evidence is plotted for all hypotheses; leave out hypothesis")
        results.ranked = [hypothesis]
    best = results.ranked[0]
    makers: dict[str, tuple[Callable[[], Figure | None], str]] = {
        "fits": (lambda: readings_figure(results, _readings(results)), "a measurement"),
        "posteriors": (
            lambda: posteriors_figure(results, best, results.prior_parameters(best)),
            "a free parameter",
        ),
        "evidence": (
            lambda: evidence_figure(results) if len(results.ranked) > 1 else None,
            "two hypotheses",
        ),
        "residuals": (
            lambda: time_figure(results, _readings(results)),
            "three measurements that were entered one at a time",
        ),
    }
    make, needed = _chosen(makers, name, "plot")
    with style.styled():
        if (figure := make()) is None:
            raise InputError(f"the plot {name!r} needs {needed}")
    return figure


def _chosen(options: Mapping[str, Maker], name: str, kind: str) -> Maker:
    if name not in options:
        raise InputError(f"there is no {kind} {name!r}; {did_you_mean(name, options)}")
    return options[name]


def _readings(results: CampaignResults) -> Readings:
    if results.study.analysis.n_values is None:
        raise InputError(
            "the fits of this kind of study are not available here; use labloop.report or "
            "labloop.export on a run"
        )
    if not results.data or not results.ranked:
        raise InputError("there is no fit yet; enter a measurement with tell() first")
    return Readings(results)


def _measurements(results: CampaignResults) -> Rows:
    """Give a row to each value, under the export's names, so that `tell` accepts the table."""
    variables = list(results.study.space.variables)
    headings = ["measurement", *variables, "value", "sd", "left_out"]
    own = {name: cells for name, cells in results.own_columns.items() if name not in headings}
    yield [*headings, *own]
    for key, each in results.numbered.items():
        setting, cells = [*map(each.setting.get, variables)], [c.get(key) for c in own.values()]
        for value, sd in zip(each.values.tolist(), stated_sd(each).tolist(), strict=True):
            yield [key, *setting, value, sd, each.suspect, *cells]


def _hypotheses(results: CampaignResults) -> Rows:
    keys = ["probability", "log_evidence", "log_evidence_error", "converged"]
    yield ["hypothesis", *keys]
    for name, belief in results.summary["hypotheses"].items():
        yield [name, *map(belief.get, keys)]


def _parameters(results: CampaignResults) -> Rows:
    yield ["hypothesis", "parameter", "mean", "sd", "low_95", "high_95", "converged"]
    for name in results.ranked:
        belief = results.summary["hypotheses"][name]
        for key, each in belief["parameters"].items():
            yield [name, key, *map(each.get, ("mean", "sd", "low", "high")), belief["converged"]]


def _draws(results: CampaignResults) -> Rows:
    keys = list(dict.fromkeys(key for each in results.parameters.values() for key in each))
    yield ["hypothesis", *keys]
    for name, values in results.parameters.items():
        absent = [None] * len(results.draws[name])
        yield from zip(
            [name] * len(absent), *(values.get(key, absent) for key in keys), strict=True
        )


def html(campaign: Campaign) -> str:
    results = CampaignResults(campaign)
    title = repr(campaign).partition("\n")[0]
    template = Environment(autoescape=True).from_string(_HTML)
    return template.render(title=title, lines=_standing(results), tables=_tables(results))


def _standing(results: CampaignResults) -> Iterator[str]:
    summary = results.summary
    if summary["verdict"]:
        yield f"Verdict: {summary['verdict']}."
    if summary["explanation"]:
        reason = summary["stop_reason"] or "concluded"
        yield f"Stopped ({reason}): {sentence(summary['explanation'])}"
    if len(results.hypotheses) > 1 and results.data and results.ranked and not summary["verdict"]:
        yield (
            f"{summary['leader']} leads by a Bayes factor of "
            f"{bayes_factor(summary['log_bayes_factor'])}. This is not a verdict."
        )
    for target in summary["targets"]:
        wanted = f"; the sd wanted is {number(target['wanted_sd'])}" * bool(target["wanted_sd"])
        yield f"Target: {target['label']} = {typeset(describe_target(target))}{wanted}."


def _tables(results: CampaignResults) -> Iterator[TextTable]:
    beliefs = results.summary["hypotheses"]
    if len(beliefs) > 1:
        rows = [
            [
                name,
                describe_probability(each["probability"]),
                with_error(each["log_evidence"], each["log_evidence_error"], each["converged"]),
            ]
            for name, each in beliefs.items()
        ]
        yield TextTable(["Hypothesis", "Probability", "ln evidence"], rows)
    for name in results.ranked[:1]:
        rows = [
            [
                key,
                with_error(each["mean"], each["sd"], beliefs[name]["converged"]),
                between(each["low"], each["high"], each["sd"]),
            ]
            for key, each in beliefs[name]["parameters"].items()
            if key not in results.summary["nuisance"]
        ]
        yield TextTable([f"Parameter of {name}", "Mean ± sd", "Central 95 %"], rows)
