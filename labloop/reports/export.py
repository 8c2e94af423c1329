"""A run's data, fits and posteriors as files for other programs: CSV and netCDF."""

import re
from collections.abc import Iterable
from dataclasses import astuple
from pathlib import Path

import h5netcdf
import numpy as np

from labloop.core.progress import with_progress
from labloop.core.wording import printable
from labloop.reports.presenter import CsvFiles, Rows
from labloop.reports.results import Results, interval_of, open_results
from labloop.study.data.rows import EXPORTED
from labloop.study.study import Study
from labloop.tables.cells import plain_name
from labloop.tables.writer import write_csv

_EARLIER = [None, "study file"]


@with_progress("Exporting")
def export(
    run: Path | str,
    out: Path | str | None = None,
    *,
    trust: bool = False,
    study: Study | None = None,
) -> list[Path]:
    """Write a run's data, fits and posteriors as CSV and netCDF files.

    Parameters
    ----------
    run
        The run's folder.
    out
        The folder for the files. The default is ``export`` in the run's folder.
    trust
        Allow Python code that is stored in the run to be executed.
    study
        The study, if it has Python objects that the run could not store.

    Returns
    -------
    list of Path
        The files that were written.
    """
    folder = Path(out) if out is not None else Path(run) / "export"
    with open_results(run, trust, study) as results:
        folder.mkdir(parents=True, exist_ok=True)
        paths = [write_csv(folder / name, rows) for name, rows in _csv_files(results)]
        for name, stem in _stems(results.study.names).items():
            if name in results.ranked:
                paths.append(_write_netcdf(folder / f"posterior-{stem}.nc", results, name))
    return paths


def _csv_files(results: Results) -> CsvFiles:
    yield "measurements.csv", _measurements(results)
    yield from results.presenter.csv_files()
    yield "parameters.csv", _parameters(results)
    yield "hypotheses.csv", _hypotheses(results)
    yield "evidence.csv", _evidence(results)


def _measurements(results: Results) -> Rows:
    variables, presenter = list(results.study.space.variables), results.presenter
    reasons, origins = results.reasons, results.provenance.origins
    headings = [EXPORTED[0], *variables, *presenter.outcome_columns, *EXPORTED[1:]]
    own = results.own_columns
    taken = set(map(plain_name, headings))
    yield [*headings, *(f"{name} (in file)" if plain_name(name) in taken else name for name in own)]
    for number, each in results.numbered.items():
        source = [reasons[number], origins[number]] if isinstance(number, int) else _EARLIER
        setting, cells = [*map(each.setting.get, variables)], [c.get(number) for c in own.values()]
        for outcome in presenter.outcome_rows(each):
            yield [number, *setting, *outcome, each.seconds, each.suspect, *source, *cells]


def _parameters(results: Results) -> Rows:
    yield ["hypothesis", "parameter", "mean", "sd", "median", "low_95", "high_95", "converged"]
    for name, parameters in results.parameters.items():
        for parameter, values in parameters.items():
            yield [name, parameter, *astuple(interval_of(values)), _converged(results, name)]


def _converged(results: Results, name: str) -> str:
    return "yes" if results.campaign.posteriors[name].converged else "no"


def _hypotheses(results: Results) -> Rows:
    keys = ["probability", "log_evidence", "log_evidence_error", "raw_log_evidence"]
    yield ["hypothesis", "prior_probability", *keys, "verdict", "converged"]
    summary = results.summary
    for name, prior in zip(results.study.names, results.study.prior, strict=True):
        verdict = "yes" if name == summary["verdict"] else "no"
        yield [
            name,
            prior,
            *map(summary["hypotheses"][name].get, keys),
            verdict,
            _converged(results, name),
        ]


def _evidence(results: Results) -> Rows:
    keys = ["log_evidence", "log_evidence_error", "probability"]
    yield ["measurements", "instrument_seconds", "hypothesis", *keys]
    for event in results.updates:
        for name, belief in event.data["summary"]["hypotheses"].items():
            yield [
                event.data["number"],
                event.data["instrument_seconds"],
                name,
                *map(belief.get, keys),
            ]


def _stems(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """Give each name a distinct form that any file system and netCDF accept."""
    stems, used = {}, set(taken)
    for name in names:
        stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:60] or "unnamed"
        while stem.lower() in used:
            stem += "_"
        stems[name] = stem
        used.add(stem.lower())
    return stems


def _write_netcdf(path: Path, results: Results, name: str) -> Path:
    """Write ArviZ's groups and dimensions, with the population as one chain."""
    belief = results.summary["hypotheses"][name]
    groups = {"posterior": results.parameters[name], "prior": results.prior_parameters(name)}
    # Case tells parameters apart, so only names that netCDF would refuse are changed.
    plain = {key for key in groups["posterior"] if key.isidentifier()} - {"chain", "draw"}
    others = [key for key in groups["posterior"] if key not in plain]
    stems = _stems(others, {"chain", "draw", *map(str.lower, plain)})
    with h5netcdf.File(path, "w") as file:
        for group_name, parameters in groups.items():
            group = file.create_group(group_name)
            sizes = {"chain": 1, "draw": max(map(len, parameters.values()), default=0)}
            group.dimensions = sizes
            for dimension, size in sizes.items():
                group.create_variable(dimension, (dimension,), data=np.arange(size))
            for key, values in parameters.items():
                variable = group.create_variable(
                    stems.get(key, key), tuple(sizes), data=values[None]
                )
                variable.attrs["long_name"] = printable(key)
            group.attrs.update(
                inference_library="labloop",
                inference_library_version=results.journal.header.versions["labloop"],
                hypothesis=printable(name),
            )
        evidence = {
            key: belief[key] for key in ("log_evidence", "log_evidence_error", "probability")
        }
        file["posterior"].attrs["converged"] = _converged(results, name)
        file["posterior"].attrs.update({k: v for k, v in evidence.items() if v is not None})
    return path
