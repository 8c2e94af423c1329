"""Putting a report's sections on one page, with its figures inside it and beside it."""

import base64
import os
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from labloop.core.errors import LabloopError
from labloop.core.progress import counted, with_progress
from labloop.core.wording import count, describe_duration, printable
from labloop.reports import findings, record, style, verdict
from labloop.reports.blocks import Blocks, Picture, Point
from labloop.reports.prospects import Prospects
from labloop.reports.results import Results, open_results
from labloop.study.study import Study


@with_progress("Writing the report")
def report(
    run: Path | str,
    out: Path | str | None = None,
    *,
    trust: bool = False,
    study: Study | None = None,
) -> Path:
    """Write a run's report as one HTML page, with its figures also as SVG files.

    Parameters
    ----------
    run
        The run's folder. The run may be unfinished.
    out
        The folder for ``report.html`` and ``figures/``. The default is the run's folder.
    trust
        Allow Python code that is stored in the run to be executed.
    study
        The study, if it has Python objects that the run could not store.

    Returns
    -------
    Path
        The page.
    """
    folder = Path(run if out is None else out)
    with open_results(run, trust, study) as results, style.styled():
        (folder / "figures").mkdir(parents=True, exist_ok=True)
        page = _render(results, folder / "figures")
    path = folder / "report.html"
    # A browser may have the old page open, and must never find half of the new one.
    draft = path.with_suffix(f".{os.getpid()}.tmp")
    try:
        draft.write_text(page, encoding="utf-8", errors="replace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return path


def _render(results: Results, figures: Path) -> str:
    prospects = Prospects(results)
    makers: dict[str, Callable[[], Blocks]] = {
        "Evidence": lambda: findings.evidence(results),
        "Targets": lambda: findings.targets(results),
        "Settings": prospects.settings,
        "Data and fits": lambda: findings.fits(results),
        "Parameters": lambda: findings.parameters(results),
        **results.presenter.sections(),
        "Faults and excluded data": lambda: record.faults(results),
        "What to measure next": prospects.next_steps,
        "Repeating this run": lambda: record.repeating(results),
    }
    sections = {title: _section(makers[title], figures) for title in counted(makers, "sections")}
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        name=results.study.name,
        facts=_facts(results),
        headline=verdict.headline(results),
        trust=[*_missing(results), *verdict.trust(results)],
        sections={title: blocks for title, blocks in sections.items() if blocks},
        written=record.moment(time.time()),
    )


def _section(make: Callable[[], Blocks], figures: Path) -> list[dict[str, object]]:
    """Gather a section's blocks. A failure ends only that section, and is reported in it."""
    blocks: list[dict[str, object]] = []
    try:
        for block in make():
            if isinstance(block, Picture):
                svg = style.svg_of(block.figure)
                (figures / f"{block.stem}.svg").write_bytes(svg)
                shown: dict[str, object] = {
                    "stem": block.stem,
                    "caption": block.caption,
                    "svg": base64.b64encode(svg).decode(),
                }
            else:
                shown = vars(block)
            blocks.append({"kind": type(block).__name__, **shown})
    except OSError:
        raise
    except Exception as error:
        expected = isinstance(error, LabloopError)
        if not expected and os.environ.get("LABLOOP_DEBUG"):
            raise
        cause = str(error) if expected else f"unexpected {type(error).__name__}: {error}"
        blocks.append({"kind": "Failure", "text": cause})
    return blocks


def _missing(results: Results) -> list[Point]:
    missing = results.journal.missing
    return [Point("warning", "Journal", missing)] if missing else []


def _facts(results: Results) -> list[str]:
    summary = results.summary
    measurements = summary["measurements"]
    facts = [summary["state"], count(len(measurements), "measurement")]
    if earlier := results.study.earlier:
        facts.append(f"{len(earlier):,} from before the run")
    facts += results.presenter.facts()
    if summary["instrument_seconds"]:
        facts.append(f"{describe_duration(summary['instrument_seconds'])} of instrument time")
    return facts
