"""From a file that a spectrometer saved to a measurement of a run."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from labloop.core.errors import AlreadyTaken, InputError
from labloop.core.measurement import (
    EXPOSURE,
    GROWN,
    SAMPLE,
    Dataset,
    FloatArray,
    Measurement,
    Setting,
    Status,
    channel_of,
)
from labloop.core.space import Choices, CostModel, Space
from labloop.instruments.devices import TimeAxis
from labloop.study.variables import parse_setting
from labloop.tcspc.facts import EMISSION, EXCITATION, IRF, POLARISER, TEMPERATURE, PhotonCounter
from labloop.tcspc.readers.counts import check_counts
from labloop.tcspc.readers.curves import Conditions, RawCurve, SavedDecay
from labloop.tcspc.readers.decays import read_decay
from labloop.tcspc.readers.live_time import implied_live_time
from labloop.tcspc.readers.pulses import outline
from labloop.tcspc.rig.anomalies import PROBE_S, Fingerprint, compare_shapes, merge
from labloop.tcspc.rig.counter import Irf
from labloop.tcspc.rig.guards import Guards
from labloop.tcspc.rig.irf import Responses, flaw_of_response
from labloop.tcspc.turnkey.names import named_in

RESPONSE_NAMES = (IRF, "prompt", "ludox")
# Exports of one axis differ by a few rows at its end, which the analysis leaves out anyway.
_RAGGED_SHARE = 0.005
# Even a lifetime of five periods leaves a larger step than this. Flat light's ripple is smaller.
_LEAST_RISE = 1.1
# In nm, degrees or °C: a header that differs by no more than this agrees with the setting.
_HEADER_TOLERANCE = 1.0


@dataclass(frozen=True, eq=False)
class Exports:
    """Reads the decays of one study.

    Attributes
    ----------
    own_settings
        What `[samples]` states of each sample's setting.
    blanks
        The samples that may show no decay.
    """

    counter: PhotonCounter
    space: Space
    own_settings: Mapping[str, Setting]
    blanks: Collection[str]
    cost: CostModel
    guards: Guards
    irf: Irf | None
    _from_before: list[FloatArray] = field(default_factory=list)

    def read(self, setting: Setting, path: Path) -> Measurement:
        """Read a decay from before the run, which must lie on the rig's time axis."""
        measurement = self._with_response(_measurement(setting, self._decay(path), path), ())
        self._from_before.append(measurement.values)
        return measurement

    def take(self, path: Path, stated: Setting, pending: Setting, earlier: Dataset) -> Measurement:
        """Read a file as the measurement of the `pending` suggestion.

        The setting is overridden by the file's name, then by its header, then by what is `stated`.
        """
        sample = self.sample_named(path, stated)
        if is_response := sample in self._response_names:
            stated = {name: value for name, value in stated.items() if name != SAMPLE}
        stated = parse_setting(stated, self.space.variables, "the setting", partial=True)
        decay = self._decay(path, is_response)
        if is_response:
            setting = {**self._any_setting, **pending, **stated, SAMPLE: str(sample)}
            return self._as_response(self._new(_measurement(setting, decay, path), earlier), path)
        asked = pending
        if sample and sample != pending.get(SAMPLE):
            asked = {**self.own_settings[sample], SAMPLE: sample}
        found = self._with_header({**pending, **asked, **stated}, stated, decay.conditions, path)
        setting = parse_setting(found, self.space.variables, str(path))
        if reason := self.space.objection(setting):
            raise InputError(f"{path}: its setting is not allowed: {reason}")
        # The exposure that was asked of one sample says nothing of another's.
        saved = replace(_measurement({**asked, **stated}, decay, path), setting=setting)
        measurement = self._with_response(self._new(saved, earlier), earlier)
        if EXPOSURE not in stated:
            measurement = self._at_its_exposure(measurement)
        if setting.get(SAMPLE) not in self.blanks and not self._rises(measurement):
            problem = "its counts do not rise at the pulse; check the cuvette and the source"
            details = {**measurement.details, "finding": "empty"}
            return replace(measurement, suspect=problem, details=details)
        return self._compared(measurement, earlier)

    def _at_its_exposure(self, measurement: Measurement) -> Measurement:
        """Replace the requested exposure with the allowed value nearest to the real one."""
        live_s, variable = measurement.details.get("live_s"), self.space.variables.get(EXPOSURE)
        if not (live_s and variable):
            return measurement
        if isinstance(variable, Choices):
            nearest_s = min(map(float, variable.values), key=lambda each: abs(each - live_s))
        else:
            nearest_s = float(np.clip(live_s, variable.low, variable.high))
        return replace(measurement, setting={**measurement.setting, EXPOSURE: nearest_s})

    def _with_response(self, measurement: Measurement, earlier: Dataset) -> Measurement:
        responses = Responses(is_known=True)
        for each in earlier:
            responses.add(each)
        measurement, irf = responses.attached_to(measurement), self.irf
        if irf and not (irf.file or irf.centre_ns or IRF in measurement.details):
            raise InputError(
                f"{measurement.details['file']}: there is no IRF for it yet; set "
                "instrument.irf.file in the study, or enter an IRF with `labloop tell` first"
            )
        return measurement

    def _rises(self, measurement: Measurement) -> bool:
        """Whether there is more light just after the pulse than just before it."""
        irf = measurement.details.get(IRF, {}).get("counts", self.counter.irf)
        pulse, counts = outline(np.asarray(irf)), measurement.values
        margin = pulse.peak - pulse.start
        before = counts[max(pulse.start - 2 * margin, 0) : max(pulse.start - margin, 0)]
        after = counts[pulse.peak : pulse.peak + 2 * margin]
        return not before.size or after.mean() > _LEAST_RISE * before.mean()

    def _new(self, saved: Measurement, told: Dataset) -> Measurement:
        """Return the counts that the run does not have yet, with the time that they really took."""
        if any(np.array_equal(saved.values, each) for each in self._from_before):
            raise AlreadyTaken(
                f"{saved.details['file']}: the study already lists it as an earlier measurement"
            )
        measurement, setting = _new_part(saved, told), saved.setting
        live_s = measurement.details.get("live_s")
        seconds = self.cost(None, {**setting, EXPOSURE: live_s} if live_s else setting)
        return replace(measurement, seconds=seconds)

    @property
    def _response_names(self) -> list[str]:
        names = (*filter(None, [self.irf.sample if self.irf else None]), *RESPONSE_NAMES)
        return [name for name in names if name not in self.own_settings]

    @property
    def _any_setting(self) -> Setting:
        variables = self.space.variables.items()
        return {k: v.values[0] if isinstance(v, Choices) else v.low for k, v in variables}

    def sample_named(self, path: Path, stated: Setting) -> str | None:
        """Return the sample that is stated, or else the one in the file's name, if any."""
        named = named_in(path.stem, [*self.own_settings, *self._response_names])
        responses = [name for name in named if name in self._response_names]
        if SAMPLE not in stated:
            if len(named) > 1 and not responses:
                raise InputError(
                    f"{path}: its name contains {' and '.join(named)}; rename it so that it names "
                    "only one sample"
                )
            return next(iter(responses or named), None)
        sample = str(stated[SAMPLE])
        if named and sample not in named and not (responses and sample in self._response_names):
            raise InputError(
                f"{path}: its name says {named[0]}, but it was entered as {sample}; rename the "
                "file, or leave out --at"
            )
        return sample

    def _decay(self, path: Path, is_response: bool = False) -> SavedDecay:
        counter = self.counter
        decay = read_decay(path, bin_width_ns=counter.bin_width_ns, irf=is_response)
        n_bins, n_saved = len(counter.irf), len(decay.counts)
        if abs(n_saved - n_bins) > _RAGGED_SHARE * n_bins:
            raise InputError(
                f"{path}: it has {n_saved} bins, but the instrument has {n_bins}; give a decay "
                "that was recorded on the same time axis as the IRF"
            )
        periods_ns = decay.period_ns or counter.period_ns or 0, counter.period_ns or 0
        if all(periods_ns) and not math.isclose(*periods_ns, rel_tol=0.01):
            saved_mhz, own_mhz = (1000 / each for each in periods_ns)
            raise InputError(
                f"{path}: it was recorded at {saved_mhz:.4g} MHz, but the study's repetition_mhz "
                f"is {own_mhz:.4g}; make the two agree"
            )
        # The reader's other warnings ask for options that only `fit` has.
        warnings = tuple(check_counts(RawCurve(decay.counts, source=path.name), irf=is_response))
        return replace(decay, counts=np.pad(decay.counts, (0, n_bins))[:n_bins], warnings=warnings)

    def _with_header(
        self, setting: Setting, stated: Setting, header: Conditions, path: Path
    ) -> Setting:
        found = {
            EXCITATION: header.excitation_nm,
            EMISSION: None if self.counter.passbands_nm else header.emission_nm,
            POLARISER: header.emission_polariser_deg,
            TEMPERATURE: header.temperature_c,
        }
        setting = dict(setting)
        for name, variable in self.space.variables.items():
            choices = variable.values if isinstance(variable, Choices) else ()
            # A header may describe a monochromator that a fixed diode or filter bypasses.
            if (value := found.get(name)) is None or len(choices) == 1:
                continue
            known = map(float, [setting.get(name, math.inf), *choices])
            setting[name] = next((v for v in known if abs(v - value) <= _HEADER_TOLERANCE), value)
            if stated.get(name, setting[name]) != setting[name]:
                raise InputError(
                    f"{path}: its header has {name} = {value:g}, but it was entered as "
                    f"{stated[name]:g}; check that this is the right file"
                )
        return setting

    def _as_response(self, measurement: Measurement, path: Path) -> Measurement:
        counter, counts = self.counter, measurement.values
        if np.array_equal(counts, counter.irf):
            raise AlreadyTaken(f"{path}: this is the IRF that the study already names")
        axis = TimeAxis(len(counts), counter.bin_width_ns, counter.period_ns or math.inf)
        if flaw := flaw_of_response(counts, axis):
            words = " or ".join(self._response_names)
            raise InputError(
                f"{path}: {flaw.message}. If it is a decay, remove {words} from its name"
            )
        return replace(measurement, status=Status.CALIBRATION)

    def _compared(self, measurement: Measurement, earlier: Dataset) -> Measurement:
        """Compare its shape with the first decay at its setting. Slits may change its intensity."""
        alike = (
            each
            for each in earlier
            if not each.suspect
            and channel_of(each.setting) == channel_of(measurement.setting)
            and each.details.get(IRF) == measurement.details.get(IRF)
        )
        if (first := next(alike, None)) is None:
            return measurement
        anomaly = compare_shapes(self._shape(first), self._shape(measurement), self.guards)
        if anomaly is None:
            return measurement
        advice = "check that this is the right cuvette"
        if anomaly.kind == "moved_irf":
            advice = f'measure it again, and save it with "{self._response_names[0]}" in its name'
        details = {**measurement.details, "finding": anomaly.kind}
        return replace(measurement, suspect=f"{anomaly.message}; {advice}", details=details)

    def _shape(self, measurement: Measurement) -> Fingerprint:
        counts, factor = merge(measurement.values)
        return Fingerprint(counts, factor * self.counter.bin_width_ns, 0.0, PROBE_S, 0.0, 1.0)


def stamp_of(path: Path) -> str:
    """Return a text that changes whenever the file does."""
    facts = path.stat()
    return f"{path.name}:{facts.st_size}:{facts.st_mtime_ns}"


def _measurement(setting: Setting, decay: SavedDecay, path: Path) -> Measurement:
    timed = {"live_s": decay.live_s} if decay.live_s else implied_live_time(setting, decay.counts)
    warnings = {"warnings": list(decay.warnings)} if decay.warnings else {}
    details = {"file": path.name, "stamp": stamp_of(path), **timed, **warnings}
    return Measurement(setting, decay.counts, details=details)


def _as_saved(measurements: Dataset) -> Iterator[tuple[Measurement, FloatArray]]:
    """Yield each histogram with the counts that its file then held."""
    totals: dict[str, FloatArray] = {}
    for each in measurements:
        file = each.details.get("file", "")
        totals[file] = each.values + (totals[file] if GROWN in each.details else 0)
        yield each, totals[file]


def _new_part(measurement: Measurement, earlier: Dataset) -> Measurement:
    """Take no photon twice: not in a copy, and not in a file that was saved again as it grew."""
    counts, details = measurement.values, dict(measurement.details)
    sure = slice(int((1 - 2 * _RAGGED_SHARE) * len(counts)))
    previous = None
    for number, (each, saved) in enumerate(_as_saved(earlier), 1):
        is_kept = each.status is not Status.RETRACTED and saved.shape == counts.shape
        if is_kept and np.array_equal(saved[sure], counts[sure]):
            raise AlreadyTaken(f"{details['file']}: its counts are those of measurement {number}")
        if each.details.get("file") == details["file"]:
            previous = (each, saved) if is_kept else None
    if previous is None or (counts < previous[1]).any():
        return measurement
    before, saved = previous
    if channel_of(before.setting) != channel_of(measurement.setting):
        return measurement
    before_s = before.details.get(GROWN, before.details).get("live_s", math.inf)
    details[GROWN] = {"live_s": details.pop("live_s", 0.0)}
    if (added_s := details[GROWN]["live_s"] - before_s) > 0:
        details["live_s"] = added_s
    return replace(measurement, values=counts - saved, details=details)
