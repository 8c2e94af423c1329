"""What `fit` returns: the JSON's dictionary, with the same facts as typed attributes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray
from labloop.tables.reader import FilePath
from labloop.tcspc.figures.residuals import weighted_residuals
from labloop.tcspc.likelihood.fitted import FittedDecay

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Row = dict[str, object]


@dataclass(frozen=True)
class Estimate:
    """One quantity, as the conventional fit and the calibrated fit each estimate it.

    Attributes
    ----------
    mean, raw_sd
        The conventional fit's value, and its error from the photon noise alone.
    calibrated_mean, sd, low, high
        The posterior's mean, sd and central 95 %. None in a quick fit.
    """

    mean: float
    raw_sd: float
    calibrated_mean: float | None = None
    sd: float | None = None
    low: float | None = None
    high: float | None = None

    def with_draws(self, draws: FloatArray) -> "Estimate":
        low, high = map(float, np.quantile(draws, [0.025, 0.975]))
        mean, sd = float(draws.mean()), float(draws.std())
        return replace(self, calibrated_mean=mean, sd=sd, low=low, high=high)


@dataclass(frozen=True, eq=False)
class DecayFit:
    """A model's conventional fit to one decay, and the parameters that are that decay's own.

    `fluorescence` counts the photons of a whole period, `scatter` is a fraction of all the light,
    and `background` is in counts per bin.
    """

    parameters: dict[str, Estimate]
    reduced_chi_squared: float
    shift_ns: float
    scatter: float
    background: float
    fluorescence: float
    curve: FittedDecay

    def facts(self) -> Row:
        return {k: v for k, v in vars(self).items() if k not in ("parameters", "curve")}


@dataclass(frozen=True, eq=False)
class ModelFit:
    """One model's fit. `parameters` are those that all decays share.

    `decays` has the same order as `FitResult.decays`. `raw_log_evidence` includes photon noise
    only, and `log_evidence` also systematic errors; it is None in a quick fit.
    `distances` holds distances in nm and draws of P(r) there, for a FRET pair.
    """

    parameters: dict[str, Estimate]
    decays: list[DecayFit]
    reduced_chi_squared: float
    raw_log_evidence: float
    converged: bool
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    probability: float | None = None
    failed_simulations: int = 0
    distances: tuple[FloatArray, FloatArray] | None = None

    def facts(self) -> Row:
        return {
            k: v for k, v in vars(self).items() if k not in ("parameters", "decays", "distances")
        }


@dataclass(frozen=True)
class DecayFacts:
    """A decay as it was fitted. Times are on its file's axis.

    Attributes
    ----------
    role
        "main", "donor_only" or "reference".
    irf, period_from
        "measured", "dye" or "fitted"; and "stated", "pulses", "inferred" or None.
    variables
        Its values of `--at`, and its emission wavelength where the file states one.
    """

    file: str
    column: str | int | None
    role: str
    photons: int
    window_ns: tuple[float, float]
    period_ns: float | None
    period_from: str | None
    irf: str
    live_s: float | None
    variables: dict[str, float]

    @property
    def name(self) -> str:
        return self.file if self.column is None else f"{self.file} ({self.column})"


@dataclass(frozen=True)
class MinorComponent:
    """A component of the leading model that may not be the dye's.

    Attributes
    ----------
    tau_ns, intensity
        The conventional fit's lifetime, and its largest fraction of the photons in any decay.
    least_intensity
        The fraction nearest to zero that either fit allows.
    could_be
        Any of "stray light", "rotation" and "an IRF mismatch".
    """

    model: str
    component: int
    tau_ns: float
    intensity: float
    least_intensity: float
    could_be: list[str]


def _json(parameters: Mapping[str, Estimate]) -> Row:
    return {name: vars(estimate).copy() for name, estimate in parameters.items()}


class FitResult(dict[str, object]):
    """Models compared on one decay, or in one global fit. As a dictionary, it equals ``--json``.

    Attributes
    ----------
    models
        Each model's `ModelFit`, by name.
    decays
        The `DecayFacts` of each decay, followed by those of the controls.
    leader, verdict
        The name of the most probable model; and the same name if there is a verdict, or else None.
    """

    def __init__(
        self,
        summary: Mapping[str, object],
        models: dict[str, ModelFit],
        decays: list[DecayFacts],
        warnings: list[str],
    ) -> None:
        self.models, self.decays, self.warnings = models, decays, warnings
        self.leader = str(summary["leader"])
        self.verdict = self.leader if summary["verdict"] else None
        self.is_global = sum(decay.role == "main" for decay in decays) > 1
        first = asdict(decays[0])
        super().__init__({"file": first["file"]} if self.is_global else first)
        self.update(summary, state="finished", warnings=warnings)
        self["photons"] = sum(decay.photons for decay in decays if decay.role == "main")
        self["hypotheses"] = {
            name: {
                **({} if self.is_global else model.decays[0].facts()),
                **model.facts(),
                "parameters": _json(model.parameters),
            }
            for name, model in models.items()
        }
        if len(decays) > 1:
            self["files"] = [self._file(k) for k in range(len(decays))]

    def _file(self, k: int) -> Row:
        own = {
            name: {**model.decays[k].facts(), "parameters": _json(model.decays[k].parameters)}
            for name, model in self.models.items()
        }
        return {**asdict(self.decays[k]), **own[self.leader], "hypotheses": own}

    def rows(self) -> list[Row]:
        """Return the results as one row for each decay and model."""
        rows = []
        for k, decay in enumerate(self.decays):
            for name, model in self.models.items():
                own = model.decays[k]
                row: Row = {"file": decay.file, "column": decay.column, "model": name}
                row |= {"role": decay.role, **decay.variables, "photons": decay.photons}
                row |= {"is_leader": name == self.leader, "is_verdict": name == self.verdict}
                row |= model.facts() | own.facts()
                row |= {"window_start_ns": decay.window_ns[0], "window_end_ns": decay.window_ns[1]}
                row["period_ns"] = decay.period_ns
                row["warnings"] = " | ".join(self.warnings) if name == self.leader else ""
                for parameter, estimate in (model.parameters | own.parameters).items():
                    for key, value in vars(estimate).items():
                        row[parameter if key == "mean" else f"{parameter}_{key}"] = value
                rows.append(row)
        return rows

    def curve_columns(self, k: int = 0) -> dict[str, FloatArray]:
        """Return decay k's times, counts and IRF, and each model's fit and weighted residuals."""
        curves = {name: model.decays[k].curve for name, model in self.models.items()}
        first = curves[self.leader]
        columns = {"time_ns": first.time_ns, "counts": first.counts, "irf": first.irf}
        for name, curve in curves.items():
            columns[f"fit_{name}"] = curve.expected
            columns[f"residual_{name}"] = weighted_residuals(curve.counts, curve.expected)
        return columns

    def table(self) -> "DataFrame":
        """Return `rows` as a DataFrame."""
        return _frame(self.rows())

    def curves(self) -> "DataFrame":
        """Return every decay's `curve_columns`, one under another. Unfitted bins hold NaN."""
        import pandas as pd

        parts = [{"file": d.name, **self.curve_columns(k)} for k, d in enumerate(self.decays)]
        return pd.concat(map(pd.DataFrame, parts), ignore_index=True)

    def plot(self, path: FilePath | None = None) -> "Figure":
        """Return the figure, and save it as PNG, SVG or PDF if a path is given."""
        # Matplotlib takes half a second to load, so only a plot pays for it.
        from labloop.reports import style
        from labloop.tcspc.fit.plots import figure_of

        with style.styled():
            figure = figure_of(self)
            if path is not None:
                style.save(figure, Path(path))
        return figure


class FailedFit(dict[str, object]):
    """A file of a batch that could not be fitted."""

    def __init__(self, file: str, column: str | int | None, error: InputError) -> None:
        super().__init__(file=file, column=column, error=str(error))

    def rows(self) -> list[Row]:
        return [dict(self)]


class BatchResult(dict[str, object]):
    """Decays that were fitted one by one. `fits` has a result or a failure for each, in order."""

    def __init__(self, fits: Sequence[FitResult | FailedFit]) -> None:
        self.fits = list(fits)
        self.warnings: list[str] = []
        super().__init__(fits=self.fits, warnings=self.warnings)

    def rows(self) -> list[Row]:
        return [row for fit in self.fits for row in fit.rows()]

    def table(self) -> "DataFrame":
        return _frame(self.rows())


def _frame(rows: list[Row]) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)
