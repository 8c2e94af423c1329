"""Whether a fit is good enough for a verdict, what its residuals suggest, and what to distrust."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import chdtrc

from labloop.tcspc.figures.times import describe_time
from labloop.tcspc.fit.conventional import ConventionalFit, RecordFit
from labloop.tcspc.fit.doubts.misfit_causes import likely_cause
from labloop.tcspc.fit.prepare.records import Record
from labloop.tcspc.fit.result import Estimate

# Good real decays reach a reduced chi-squared of 1.5, and smooth residuals of 2.5 % rms.
_POOR_CHI_SQUARED, _STRUCTURED = 2.0, 0.03
_CHANCE = 1e-4
_ALL_SCATTER = 0.99
# A rise is tried if the first fraction of the misfit is early, and kept if it leaves the second.
_EARLY, _LEFT_BY_RISE = 0.4, 0.3
# Below this share of the IRF's width, a lifetime trades against shift and scatter.
_SHORTEST_IN_FWHM = 0.3
# Where the pulse is left out, its slow tail lengthens lifetimes up to this many of its widths.
_SHORTEST_IN_FWHM_UNSEEN = 5.0


def excess(fits: Sequence[RecordFit]) -> float:
    """Return the deviance in merged bins beyond what noise gives, or 0 if chance could give it."""
    deviance = sum(float(fit.residuals @ fit.residuals) for fit in fits)
    freedom = max(sum(len(fit.residuals) - fit.n_free for fit in fits), 1)
    return deviance - freedom if chdtrc(freedom, deviance) < _CHANCE else 0.0


def may_need_rise(fit: ConventionalFit) -> bool:
    """Whether the misfit lies mostly in the early decay, where a rise would show."""
    early = total = 0.0
    for record, each in zip(fit.linked.records, fit.records, strict=True):
        squares = np.maximum(each.residuals**2 - 1, 0)
        counted = np.cumsum(record.counts)[each.starts] / record.counts.sum()
        is_early = (each.starts >= record.response.pulse.onset) & (counted < 1 - 1 / math.e)
        early, total = early + squares[is_early].sum(), total + squares.sum()
    return excess(fit.records) > 0 and early > _EARLY * total


def rise_explains(rise: ConventionalFit, best: ConventionalFit) -> bool:
    # A rise and a decay that cancel, ahead of the real decay, stand for a wider or a later pulse.
    if "tau3_ns" in rise.records[0].values and rise.linked.has_merged(rise.point):
        return False
    left = excess(rise.records) < _LEFT_BY_RISE * excess(best.records)
    return left and rise.log_evidence > best.log_evidence


def is_clear_rise(fit: ConventionalFit) -> bool:
    """Whether a rise fits, and is too slow for a wider pulse to give."""
    rise_ns = fit.records[0].values["tau1_ns"][0]
    return rise_ns > fit.linked.records[0].pulse_width_ns and not flaw(fit)


def flaw(fit: ConventionalFit) -> str | None:
    """Say what is wrong with a fit's worst record, and what that suggests; or return None."""
    flawed = []
    for record, each in zip(fit.linked.records, fit.records, strict=True):
        if each.scatter > _ALL_SCATTER:
            return f"{record.source.name} is all scattered light; check that it is not the IRF"
        chi_squared, n_bins = each.reduced_chi_squared, int(record.fitted_bins.sum())
        rms = math.sqrt(excess([each]) / record.counts[record.fitted_bins].sum())
        is_poor = chi_squared > _POOR_CHI_SQUARED and chdtrc(n_bins, n_bins * chi_squared) < _CHANCE
        if is_poor or rms > _STRUCTURED:
            flawed.append((chi_squared, rms, record, each))
    if not flawed:
        return None
    chi_squared, rms, record, each = max(flawed, key=lambda entry: entry[0])
    where = f" to {record.source.name}" if len(fit.records) > 1 else ""
    return (
        f"the fit of {fit.linked.hypothesis.name}{where} is poor (reduced chi-squared "
        f"{chi_squared:.2f}, residual structure {rms:.1%}); {likely_cause(record, each)}"
    )


def cautions(model: str, parameters: Mapping[str, Estimate], record: Record) -> list[str]:
    """Flag lifetimes that the instrument cannot support."""
    flags = []
    fwhm_ns = record.pulse_width_ns
    window_ns = (record.edges[-1] - record.response.pulse.peak) * record.saved.bin_width_ns
    shortest, kind = _SHORTEST_IN_FWHM, "an IRF"
    if record.hides_pulse:
        shortest, kind = _SHORTEST_IN_FWHM_UNSEEN, "a pulse of unknown shape"
    for name, estimate in parameters.items():
        if name.removeprefix("donor_").startswith(("tau", "theta")) and name.endswith("_ns"):
            subject = f"{model}: {name.removesuffix('_ns')} = {describe_time(estimate.mean)} is too"
            if estimate.mean < shortest * fwhm_ns:
                flags.append(f"{subject} short for {kind} {describe_time(fwhm_ns)} wide")
            if estimate.mean > window_ns / 2:
                flags.append(f"{subject} long for a window of {describe_time(window_ns)}")
    return [f"{flag}; do not rely on it" for flag in flags]


def qualified(finding: object, record: Record) -> object:
    """Return a finding. If the pulse is excluded, add what the fit cannot have seen."""
    if not finding or not record.hides_pulse:
        return finding
    shortest = describe_time(_SHORTEST_IN_FWHM_UNSEEN * record.pulse_width_ns)
    return f"{finding}; a rise, or a lifetime under {shortest}, could be missed with this pulse"
