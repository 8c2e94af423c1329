"""Jobs on a rig outside a run: checking a study against it, and serving its simulation."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from labloop.campaign.campaign import Campaign
from labloop.core.errors import InputError
from labloop.core.results import StudyCheck
from labloop.instruments.manual import ManualRig
from labloop.runtime.journal.reader import plain
from labloop.runtime.locks import own_rig
from labloop.runtime.runs import choose_seed, limits_of
from labloop.study.load import as_study, load_study
from labloop.study.study import Study


def check(
    study: Study | Path | str, *, seed: int | None = None, overrides: Sequence[str] = ()
) -> StudyCheck:
    """Validate a study, reach each device with the shutter closed, and choose a first setting."""
    try:
        return _check(as_study(study, overrides), choose_seed(seed))
    finally:
        gc.collect()  # Frees any port that the instrument's file opened, for a run to follow.


def _check(loaded: Study, seed: int) -> StudyCheck:
    loaded.require_measurable()
    rig, devices = loaded.rig, {}
    if not isinstance(rig, ManualRig):
        with (
            own_rig(rig.resources),
            rig.serve(seed) as addresses,
            rig.open(addresses, seed) as instrument,
        ):
            devices = instrument.identify()
            # A rig that puts off its set-up until the first measurement is asked to try it now.
            if prepare := getattr(instrument, "prepare", None):
                prepare()
    first = Campaign(loaded, seed).ask().to_json()
    del first["surface"]
    return {
        "name": loaded.name,
        "seed": seed,
        "hypotheses": list(loaded.names),
        "earlier_measurements": len(loaded.earlier),
        "constraints": [constraint.rule for constraint in loaded.space.constraints],
        "limits": limits_of(loaded),
        "simulated": rig.truth is not None,
        "devices": devices,
        "cautions": list(loaded.cautions),
        "first": plain(first),
    }


@contextmanager
def simulate(
    study: Path | str, *, seed: int | None = None, overrides: Sequence[str] = ()
) -> Iterator[dict[str, str]]:
    """Serve a study's simulated devices on loopback, and yield their addresses by role."""
    with load_study(study, overrides).rig.serve(choose_seed(seed)) as addresses:
        if not addresses:
            raise InputError(
                f"{study}: instrument: has no simulated devices to serve; "
                'use kind = "tcspc" with an [instrument.simulation] table'
            )
        yield addresses
