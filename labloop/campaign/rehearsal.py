"""Many simulated runs of a study under several policies: how often right, and how soon."""

import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from numpy.random import SeedSequence, default_rng

from labloop.campaign.batches import require_batch_size
from labloop.campaign.campaign import Campaign
from labloop.campaign.trial import PortableStudy, Trial, play
from labloop.core.errors import InputError, did_you_mean
from labloop.core.progress import counted, with_progress
from labloop.core.results import PolicyTally, Rehearsal, RehearsedRun
from labloop.core.workers import Workers
from labloop.design.settings import candidates
from labloop.instruments.protocol import Truth
from labloop.study.load import as_study
from labloop.study.study import Study

ADAPTIVE = "adaptive"
TRUTH_SOURCES = ("stated", "listed", "priors")
MAX_RUNS = 100_000


@with_progress("Rehearsing")
def rehearse(
    study: Study | Path | str,
    runs: int = 20,
    policies: Sequence[str] = (),
    *,
    truths: str | Sequence[Truth] | None = None,
    batch: int = 1,
    seed: int = 0,
    overrides: Sequence[str] = (),
    jobs: int | None = None,
    dask: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Rehearsal:
    """Run a study `runs` times under each policy, against a simulated instrument.

    Parameters
    ----------
    policies
        "adaptive", "random", "grid" or the name of one of the study's plans. By default, all.
    truths
        "stated", "listed", "priors", or the truths themselves. By default, the first of those
        that the study offers, but its list before its one stated truth.
    batch
        The measurements that are chosen, taken and told together, as on a plate.
    jobs, dask
        The number of local processes, or a Dask scheduler's address. Results do not depend on them.
    progress
        Called with the runs finished and their total.
    """
    study = as_study(study, overrides)
    study.require_measurable()
    known = [ADAPTIVE, *study.plans]
    for policy in policies:
        if policy not in known:
            raise InputError(f"there is no policy {policy!r}; {did_you_mean(policy, known)}")
    if not 1 <= runs <= MAX_RUNS:
        raise InputError(f"--runs: choose 1 to {MAX_RUNS} (found {runs})")
    require_batch_size(batch)
    policies = list(dict.fromkeys(policies or known))
    seeds = [int(word) for word in SeedSequence(seed).generate_state(runs)]
    played = _truths(study, truths, seeds)
    # Every policy meets the same truths and the same rigs, which sharpens the comparison.
    portable = PortableStudy(uuid.uuid4(), study.inputs.without_instrument())
    trials = [
        Trial(portable, policy, run_seed, truth, batch)
        for run_seed, truth in zip(seeds, played, strict=True)
        for policy in policies
    ]
    workers = Workers(jobs or study.inference.jobs, dask or study.inference.dask)
    records: dict[str, list[RehearsedRun]] = {policy: [] for policy in policies}
    if progress:
        progress(0, len(trials))
    for done, record in enumerate(counted(workers.map(play, trials), "runs", len(trials)), 1):
        records[record["policy"]].append(record)
        if progress:
            progress(done, len(trials))
    budget_s = _budget_seconds(study)
    return {
        "name": study.name,
        "runs": runs,
        "batch": batch,
        "seed": seed,
        "budget_seconds": budget_s,
        "policies": {policy: _tally(each, budget_s) for policy, each in records.items()},
    }


def _truths(study: Study, source: str | Sequence[Truth] | None, seeds: list[int]) -> list[Truth]:
    if source is None:
        source = "listed" if study.truths else "stated" if study.rig.truth else "priors"
    if source == "priors":
        return _from_priors(study, seeds)
    if source == "stated":
        listed: Sequence[Truth] = [study.rig.truth] if study.rig.truth else []
    elif source == "listed":
        listed = study.truths
    elif isinstance(source, str):
        raise InputError(f"--truths: unknown {source!r}; {did_you_mean(source, TRUTH_SOURCES)}")
    else:
        listed = source
    if not listed:
        raise InputError(
            f"{study.name}: there is no {source or 'such'} truth; state one under [instrument], "
            "list some as [[truths]], or use --truths priors"
        )
    return [listed[index % len(listed)] for index in range(len(seeds))]


def _from_priors(study: Study, seeds: list[int]) -> list[Truth]:
    """Draw a truth for each seed: from the priors, as updated by any earlier data."""
    beliefs = Campaign(study, seeds[0]).beliefs
    truths = []
    for rng in map(default_rng, seeds):
        index = rng.choice(len(study.prior), p=beliefs.probabilities)
        hypothesis = study.analysis.hypotheses[index]
        draw = beliefs.posteriors[index].draws if study.earlier else hypothesis.sample_prior
        values = hypothesis.parameters(draw(1, rng))
        truths.append(Truth(hypothesis.name, {name: float(v[0]) for name, v in values.items()}))
    return truths


def _budget_seconds(study: Study) -> float:
    settings = candidates(study.space, 256, default_rng(0))
    dearest_s = max(study.cost(None, setting) for setting in settings)
    return min(study.stop.budget_s, study.stop.max_measurements * dearest_s)


def _tally(records: list[RehearsedRun], budget_s: float) -> PolicyTally:
    for record in records:
        right = record["outcome"] == "right"
        record["charged_seconds"] = record["instrument_seconds"] if right else budget_s
    outcomes = Counter(record["outcome"] for record in records)
    return {
        "right": outcomes["right"],
        "wrong": outcomes["wrong"],
        "undecided": outcomes["undecided"],
        "median_instrument_seconds": median(record["charged_seconds"] for record in records),
        "median_measurements": median(record["n_measurements"] for record in records),
        "median_batches": median(record["n_batches"] for record in records),
        "stop_reasons": dict(Counter(record["stop_reason"] for record in records)),
        "runs": records,
    }
