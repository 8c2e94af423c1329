"""The sections of a report that say what was learned: evidence, fits and parameters."""

from labloop.core.wording import describe_probability, describe_target, typeset
from labloop.reports.blocks import (
    Blocks,
    Paragraph,
    Picture,
    TextTable,
    between,
    number,
    with_error,
)
from labloop.reports.plots.posteriors import posteriors_figure
from labloop.reports.plots.progress import evidence_figure, target_figure
from labloop.reports.results import Results, interval_of


def evidence(results: Results) -> Blocks:
    beliefs = results.summary["hypotheses"]
    if len(beliefs) < 2:
        return
    if results.updates:
        caption = (
            "The Bayes factors during the run. Each band is two standard errors of the computation."
        )
        if results.journal.last("retraction"):
            caption += " A vertical step is a retraction."
        yield Picture("evidence", caption, evidence_figure(results))
    raw = any("raw_log_evidence" in belief for belief in beliefs.values())
    priors = dict(zip(results.study.names, results.study.prior, strict=True))
    yield TextTable(
        ["Hypothesis", "Prior", "Probability", "ln evidence", *["Without instrument error"] * raw],
        [
            [
                name,
                describe_probability(priors[name]),
                describe_probability(belief["probability"]),
                with_error(
                    belief["log_evidence"],
                    belief["log_evidence_error"],
                    belief.get("converged", True),
                ),
                *[number(belief.get("raw_log_evidence"), 1.0)] * raw,
            ]
            for name, belief in sorted(beliefs.items(), key=lambda item: -item[1]["probability"])
        ],
    )


def targets(results: Results) -> Blocks:
    estimates = results.summary["targets"]
    for index, target in enumerate(estimates if results.updates else (), 1):
        caption = f"The estimate of {target['label']} during the run."
        if not target.get("converged", True):
            caption += " The sampler has not converged, so the band may be far too narrow."
        yield Picture(f"target-{index}", caption, target_figure(results, target["label"]))
    if estimates:
        yield TextTable(
            ["Target", "Mean ± sd", "Wanted sd", "Reached"],
            [
                [
                    each["label"],
                    typeset(describe_target(each)),
                    number(each["wanted_sd"]),
                    "yes" if each["reached"] else "no",
                ]
                for each in estimates
            ],
        )


def fits(results: Results) -> Blocks:
    if results.data:
        yield from results.presenter.fits()
    else:
        yield Paragraph("There is no usable measurement yet.")


def parameters(results: Results) -> Blocks:
    # These describe the instrument and the controls, so they come last and are drawn only once.
    nuisance = set(results.summary.get("nuisance", ()))
    for rank, name in enumerate(results.ranked):
        priors, rows = results.prior_parameters(name), []
        keys = sorted(results.parameters[name], key=nuisance.__contains__)
        shown = {k: priors[k] for k in keys if k in priors and not (rank and k in nuisance)}
        if name in results.drawn and (figure := posteriors_figure(results, name, shown)):
            caption = f"Posteriors of {name} (colour) and priors (grey), scaled to a peak of 1."
            if rank == 0:
                caption += " Where the two look alike, the data say little about that parameter."
            yield Picture(f"posterior-{results.study.names.index(name) + 1}", caption, figure)
        for key in keys:
            found = interval_of(results.parameters[name][key])
            prior = interval_of(priors[key]) if key in priors else None
            rows.append(
                [
                    key,
                    with_error(found.mean, found.sd, results.campaign.posteriors[name].converged),
                    between(found.low, found.high, found.sd) if found.sd else "fixed",
                    between(prior.low, prior.high) if prior and prior.sd else "",
                ]
            )
        header = [f"Parameter of {name}", "Mean ± sd", "Posterior 95 %", "Prior 95 %"]
        yield TextTable(header, rows, title=f"Parameters of {name}" if rank else "")
