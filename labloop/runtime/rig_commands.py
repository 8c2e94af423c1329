"""Jobs on a rig outside a run: checking a study against it, and serving its simulation."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from labloop.campaign.campaign import Campaign
from labloop.core.errors import InputError
from labloop.core.progress import with_progress
from labloop.core.results import StudyCheck
from labloop.instruments.manual import ManualRig
from labloop.runtime.journal.reader import plain
from labloop.runtime.locks import own_rig
from labloop.runtime.runs import choose_seed, limits_of
from labloop.study.load import as_study, load_study
from labloop.study.study import Study


@with_progress("Checking the study")
def check(
    study: Study | Path | str, *, seed: int | None = None, overrides: Sequence[str] = ()
) -> StudyCheck:
    """Validate a study, connect to each device, and choose the first setting.

    The shutter stays closed. Nothing is measured or saved.

    Parameters
    ----------
    study
        A study file, or a study from `build_study` or `load_study`.
    seed
        The seed of the random numbers. The default is a random seed.
    overrides
        Changes to the study file, each as ``"KEY=VALUE"``, such as ``"stop.max_hours=2"``.

    Returns
    -------
    StudyCheck
        The identities of the ``devices``, any ``cautions``, and the ``first`` decision.
    """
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
    """Start the simulated devices of a study, for the length of a ``with`` block.

    The block gets the address of each device, by its role. The devices accept connections from
    this computer only. The arguments are as for `check`.
    """
    with load_study(study, overrides).rig.serve(choose_seed(seed)) as addresses:
        if not addresses:
            raise InputError(
                f"{study}: instrument: has no simulated devices; "
                'use kind = "tcspc" with an [instrument.simulation] table'
            )
        yield addresses
