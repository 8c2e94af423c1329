"""The commands that turn a run into a report, or into files for other programs."""

from pathlib import Path
from typing import Annotated

import labloop
from labloop.cli.common import Json, RunFolder, Trust, option, show


def report(
    folder: RunFolder,
    out: Annotated[
        Path | None,
        option("DIR", "The folder for report.html and figures/. Default: RUN."),
    ] = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Write the report of a run as one HTML file.

    The report opens without an internet connection. Its figures are also saved as SVG files.
    The run does not have to be finished.
    """
    path = labloop.report(folder, out, trust=trust)
    show({"report": path}, as_json, f"Wrote {path}")


def export(
    folder: RunFolder,
    out: Annotated[
        Path | None, option("DIR", "The folder for the files. Default: RUN/export.")
    ] = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Write the data and results of a run for other programs.

    Measurements, fitted curves, residuals and parameters are written as CSV files.
    The posterior of each hypothesis is written as a netCDF file, which ArviZ can read.
    """
    paths = labloop.export(folder, out, trust=trust)
    show({"files": paths}, as_json, f"Wrote {len(paths)} files to {paths[0].parent}")
