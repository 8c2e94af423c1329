"""A campaign's state as bytes: plain arrays and JSON in an .npz archive, with no pickle."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.inference.smc import Posterior


def pack(
    posteriors: Sequence[Posterior], series: Mapping[str, FloatArray], facts: Mapping[str, object]
) -> bytes:
    numbers = [
        [float(p.log_evidence), float(p.log_evidence_error), int(p.n_failed), bool(p.converged)]
        for p in posteriors
    ]
    text = json.dumps({"posteriors": numbers, "facts": facts})
    arrays: dict[str, np.ndarray] = {
        "json": np.frombuffer(text.encode(), np.uint8),
        **series,
    }
    for index, posterior in enumerate(posteriors):
        arrays[f"particles{index}"] = posterior.particles
        arrays[f"log_weights{index}"] = posterior.log_weights
        for part, array in enumerate(posterior.carried):
            arrays[f"carried{index}.{part}"] = array
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    return archive.getvalue()


def unpack(content: bytes) -> tuple[tuple[Posterior, ...], dict[str, FloatArray], dict[str, Any]]:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        stored = json.loads(archive["json"].tobytes())
        posteriors = []
        for index, numbers in enumerate(stored["posteriors"]):
            arrays = archive[f"particles{index}"], archive[f"log_weights{index}"]
            carried = tuple(archive[key] for key in archive if key.startswith(f"carried{index}."))
            posteriors.append(replace(Posterior(*arrays, *numbers), carried=carried))
        series = {key: archive[key] for key in ("timings", "history") if key in archive}
        return tuple(posteriors), series, stored["facts"]
