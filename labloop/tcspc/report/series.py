"""The answer to a series, as it is usually shown: Stern-Volmer plot, spectra, r(t) or τ(T)."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from labloop.core.measurement import SAMPLE, Dataset, FloatArray, Setting, channel_of
from labloop.core.wording import describe_setting
from labloop.models.scopes import named_at
from labloop.reports import style
from labloop.reports.blocks import with_error
from labloop.tcspc.facts import EMISSION, POLARISER, TEMPERATURE
from labloop.tcspc.figures.times import describe_time
from labloop.tcspc.laws.anisotropy import polarisation, rotations
from labloop.tcspc.laws.kinetics import (
    ACTIVATION,
    MEAN_LIFETIME,
    RADIATIVE,
    RATE_FACTOR,
    TEMPERATURE_ERROR,
)
from labloop.tcspc.laws.law import Parameters, fractions, numbered
from labloop.tcspc.laws.quenching import QUENCHER
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis, Population
from labloop.tcspc.likelihood.joint import Joint, Whitened
from labloop.tcspc.likelihood.noise import MAIN
from labloop.tcspc.questions.with_intensities import IntensityHypothesis
from labloop.tcspc.report.charts import Chart, Curve, of_draws, of_points
from labloop.tcspc.sections import DYE_CONTROLS, PhotonStudy

_LINE_POINTS = 60
# A histogram's own lifetime is sought within this range of log factors on the fitted one.
_STRETCHES = np.linspace(-1.5, 1.5, 2001)
_NOISIEST_ANISOTROPY = 0.03
# Further down a decay, afterpulses and the background decide its anisotropy.
_FAINTEST = 0.005
_MOST_CHARTS = 6


class _Stretched(Population):
    """One particle, with all its rates multiplied by each of `_STRETCHES`."""

    def at(self, setting: Setting) -> Parameters:
        return {**super().at(setting), RATE_FACTOR: np.exp(_STRETCHES)[:, None]}


@dataclass(frozen=True, eq=False)
class SeriesCharts:
    """The charts of the leading hypothesis, given its posterior draws. `rivals` are the others."""

    study: PhotonStudy
    leader: PhotonHypothesis
    draws: FloatArray
    data: Dataset
    rivals: Mapping[PhotonHypothesis, FloatArray] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Chart]:
        """Each caption ends with the law's own shared parameters."""
        values, found = self._population.values, []
        for name in (*self.leader.kinetics.law.priors, ACTIVATION, RADIATIVE):
            if name in self.leader.priors.names:
                found.append(f"{name} = {with_error(values[name].mean(), values[name].std())}")
        ending = f" Under {self.leader.name}: {', '.join(found)}." if found else ""
        return (replace(chart, caption=chart.caption + ending) for chart in self._charts())

    def _charts(self) -> Iterator[Chart]:
        law, scoped = self.leader.kinetics.law, dict(self.leader.scopes.variables)
        for name in (*self.study.carried, RATE_FACTOR, TEMPERATURE_ERROR):
            scoped.pop(name, None)
        if not self._parts(MAIN):
            return
        if QUENCHER in law.variables and QUENCHER in self.study.carried:
            yield self._stern_volmer()
        if ACTIVATION in self.leader.priors.formulas and not self.study.fret:
            yield self._warming()
        if isinstance(self.leader, IntensityHypothesis) and self.leader.intensities.across_angles:
            yield from self._anisotropies(self.leader)
        is_of_species = self.study.families[self.leader.name].lower().endswith("species")
        if is_of_species or (scoped.get("intensity1") == EMISSION and "tau1_ns" not in scoped):
            yield self._spectra()
            scoped = {name: each for name, each in scoped.items() if "intensity" not in name}
        for number, name in enumerate([*scoped][:_MOST_CHARTS], 1):
            yield self._scoped(name, scoped[name], number)

    @cached_property
    def _population(self) -> Population:
        return Population(self.leader, self.draws)

    @cached_property
    def _typical(self) -> Population:
        return Population(self.leader, np.median(self.draws, axis=0, keepdims=True))

    def _parts(self, *roles: str) -> list[Whitened]:
        noise = self.leader.noise
        parts = noise.observe(self.data).joint.parts
        return [part for part in parts if noise.sample(_setting(part)).role in roles]

    def _along(self, name: str, values: FloatArray) -> Iterator[Parameters]:
        """Yield the draws at each value of a variable, with the others as first measured."""
        p = self._population.at(_setting(self._parts(MAIN)[0]))
        return ({**p, name: np.full((len(self.draws), 1), value)} for value in values)

    def _own_lifetimes(self, parts: Sequence[Whitened]) -> tuple[FloatArray, FloatArray]:
        """Return each histogram's mean lifetime and its sd, refitted with only the controls."""
        typical = np.median(self.draws, axis=0, keepdims=True)
        stretched = _Stretched(self.leader, np.repeat(typical, len(_STRETCHES), axis=0))
        found = []
        for part in parts:
            joint = Joint([*self._parts("reference", "blank"), part])
            weights = softmax(joint.log_likelihood(stretched.stacked(joint)))
            (curve,) = self.leader.kinetics.curves(stretched.at(_setting(part)), MAIN)
            lifetimes_ns = np.average(1 / curve.rates_per_ns, axis=1, weights=curve.photons[0])
            mean_ns = weights @ lifetimes_ns
            found.append((mean_ns, np.sqrt(weights @ (lifetimes_ns - mean_ns) ** 2)))
        means_ns, sds_ns = np.transpose(found)
        return means_ns, sds_ns

    def _stern_volmer(self) -> Chart:
        parts, carried = self._parts(MAIN), self.study.carried[QUENCHER]
        line_mm = np.linspace(0, max(carried.values()), _LINE_POINTS)
        fitted = [self.leader.kinetics.law.components(p) for p in self._along(QUENCHER, line_mm)]
        light = np.transpose([(tau * a).sum(axis=1) for tau, a in fitted])
        mean_ns = np.transpose([(tau**2 * a).sum(axis=1) for tau, a in fitted]) / light

        def ratios(
            label: str, colour: str, at: Sequence[Setting], measured: FloatArray, fit: FloatArray
        ) -> list[Curve]:
            """Points are scaled by the weakest cuvette, which lies on the line."""
            line = of_draws(
                f"{label}, {self.leader.name}", colour, "band", line_mm, fit[:, :1] / fit
            )
            x_mm = np.array([carried[str(setting[SAMPLE])] for setting in at])
            (values, sds), first = measured, x_mm.argmin()
            y = np.interp(x_mm[first], line_mm, line.y) * values[first] / values
            return [of_points(f"{label}, measured", colour, x_mm, y, y * sds / values), line]

        settings, lifetimes = [*map(_setting, parts)], np.array(self._own_lifetimes(parts))
        curves = ratios("τ₀/τ", style.colour(0), settings, lifetimes, mean_ns)
        caption = "Stern-Volmer plot. Bars and bands hold 95 %. τ is the intensity-weighted mean."
        if isinstance(leader := self.leader, IntensityHypothesis):
            rates, tied = leader.intensities.measured(leader.noise, self.data), leader.intensities
            if rates := [
                r for r in rates if tied.group_of(r.setting) == tied.group_of(settings[0])
            ]:
                hz = np.array([rate.hz for rate in rates])
                measured = np.array([hz, hz * np.hypot(tied.errors.cuvettes, tied.errors.drift)])
                curves += ratios(
                    "I₀/I", style.colour(1), [r.setting for r in rates], measured, light
                )
                caption += " Static quenching raises I₀/I above τ₀/τ."
        return Chart("stern-volmer", caption, "Quencher (mM)", "Ratio to no quencher", curves, 1.0)

    def _warming(self) -> Chart:
        first = _setting(self._parts(MAIN)[0])
        others = [name for name in self.leader.conditions if name != TEMPERATURE]
        parts = [p for p in self._parts(MAIN) if all(_setting(p)[k] == first[k] for k in others)]
        set_c = [float(_setting(part)[TEMPERATURE]) for part in parts]
        span_c = [*set_c, *map(float, self.leader.conditions[TEMPERATURE])]
        line_c = np.linspace(min(span_c), max(span_c), _LINE_POINTS)
        derived = map(self.leader.kinetics.derived, self._along(TEMPERATURE, line_c))
        lifetimes_ns = np.transpose([each[MEAN_LIFETIME] for each in derived])
        curves = [
            of_points("Measured", style.INK, set_c, *self._own_lifetimes(parts)),
            of_draws("1 / (kr + knr(T))", style.colour(0), "band", line_c, lifetimes_ns),
        ]
        caption = (
            "τ(T), as the intensity-weighted mean lifetime. Bars and the band hold 95 %. The model "
            "is not tested outside the range of the points."
        )
        return Chart("temperature", caption, "Temperature (°C)", "Lifetime (ns)", curves, 0.0)

    def _spectra(self) -> Chart:
        by_nm = {float(_setting(part)[EMISSION]): part for part in self._parts(MAIN)}
        nm = sorted(by_nm)
        histograms = [by_nm[each].model.histogram for each in nm]
        values = [self._population.at(histogram.setting) for histogram in histograms]
        shares = np.stack([fractions(p, "intensity{}") for p in values], axis=2)
        caption = "Decay-associated spectra: the light of each lifetime, with 95 % bars."
        if is_timed := all(histogram.exposure_s for histogram in histograms):
            shares *= [each.signal_photons / (each.exposure_s or 1.0) for each in histograms]
            caption += (
                " They are not corrected for the detector's sensitivity or the filters' errors."
            )
        lifetimes_ns = np.median(numbered(values[0], "tau{}_ns"), axis=0)
        curves = [
            of_draws(describe_time(lifetime_ns), style.colour(k), "joined", nm, shares[:, k])
            for k, lifetime_ns in enumerate(lifetimes_ns)
        ]
        y_label = "Counts per second, unattenuated" if is_timed else "Fraction of the photons"
        return Chart("spectra", caption, "Emission (nm)", y_label, curves, 0.0)

    def _scoped(self, name: str, variable: str, number: int) -> Chart:
        seen = {_setting(part)[variable] for part in self._parts(MAIN)}
        levels = [level for level in self.leader.scopes.levels[variable] if level in seen]
        draws = np.hstack([self._population.values[named_at(name, level)] for level in levels])
        if variable == SAMPLE and self.study.carried:
            variable, carried = next(iter(self.study.carried.items()))
            levels = [carried[str(level)] for level in levels]
        curve = of_draws(self.leader.name, style.colour(0), "points", levels, draws)
        caption = f"{name} against {variable}, with 95 % bars."
        return Chart(f"series-{number}", caption, variable, name, [curve])

    def _anisotropies(self, leader: IntensityHypothesis) -> Iterator[Chart]:
        groups: dict[Hashable, list[Whitened]] = defaultdict(list)
        for part in self._parts(*(DYE_CONTROLS if self.study.fret else [MAIN])):
            groups[channel_of({**_setting(part), POLARISER: 0})].append(part)

        def weight(part: Whitened) -> float:
            return polarisation(self._typical.at(_setting(part))).item()

        pairs = [(max(parts, key=weight), min(parts, key=weight)) for parts in groups.values()]
        pairs = [pair for pair in pairs if weight(pair[0]) > weight(pair[1])][:_MOST_CHARTS]
        for number, (first, second) in enumerate(pairs, 1):
            points = self._anisotropy(first, second, weight(first), weight(second))
            line_ns = np.linspace(0, float(points.x[-1]), 5 * _LINE_POINTS)
            curves = [points]
            for model, draws in {leader: self.draws, **self.rivals}.items():
                colour = style.colour([*self.study.hypotheses].index(model.name))
                rates, sizes = rotations(Population(model, draws).at(_setting(first)))
                lines = (sizes[..., None] * np.exp(-rates[..., None] * line_ns)).sum(axis=1)
                curves.append(of_draws(model.name, colour, "band", line_ns, lines))
            where = {k: v for k, v in sorted(channel_of(_setting(first))) if k != POLARISER}
            caption = (
                f"The anisotropy{' at ' + describe_setting(where) if where else ''}. The points "
                "use the G factor of the leading hypothesis. The lines are not convolved with the "
                "IRF."
            )
            x_label = "Time after the pulse (ns)"
            yield Chart(f"anisotropy-{number}", caption, x_label, "r(t)", curves, 0.0)

    def _anisotropy(self, first: Whitened, second: Whitened, high: float, low: float) -> Curve:
        """Solve I(1 + weight × r) for r in each merged bin that two histograms share."""
        response, lights = first.model.histogram.response, []
        edges = np.intersect1d(first.model.histogram.edges, second.model.histogram.edges)
        for part in (first, second):
            histogram, gauge = part.model.histogram, part.gauge
            counts = np.diff(np.interp(edges, histogram.edges, np.cumsum([0, *histogram.counts])))
            flat = histogram.anchor.background * np.diff(edges) * response.mean_bin_size(edges)
            scale = (self._typical.coordinates(histogram.setting) @ gauge).item()
            lights.append((scale * (counts - flat), scale * np.sqrt(counts + 1)))
        (a, a_sd), (b, b_sd) = lights
        total = np.maximum(high * b - low * a, 1e-12)
        sd = (high - low) * np.hypot(b * a_sd, a * b_sd) / total**2
        centres = (edges[1:] + edges[:-1]) / 2 - response.pulse.peak - 0.5
        time_ns = (
            centres - first.model.histogram.anchor.shift_bins
        ) * response.counter.bin_width_ns
        height = total / np.diff(edges)
        after = (time_ns > 0) & (height > _FAINTEST * height.max())
        limit = max(_NOISIEST_ANISOTROPY, 2 * sd[after].min())
        kept = after & (np.cumsum(after & (sd > limit) & (time_ns > time_ns[sd.argmin()])) == 0)
        return of_points("Measured", style.GREY, time_ns[kept], ((a - b) / total)[kept], sd[kept])


def _setting(part: Whitened) -> Setting:
    return part.model.histogram.setting
