"""What the blanks say of the buffer's part in another cuvette's light.

A histogram's scale is free, and is linearised along its dye's light. With a bright buffer that is
far from all of its light, and the difference would pass for another lifetime.
"""

from dataclasses import replace

import numpy as np

from labloop.core.measurement import Setting
from labloop.tcspc.likelihood.joint import Joint
from labloop.tcspc.likelihood.nuisance import LinearModel
from labloop.tcspc.likelihood.sample_terms import Columns, Sample, colours_nm, stray_shapes
from labloop.tcspc.likelihood.terms import Allowance


def with_buffer_known(
    model: LinearModel, sample: Sample, setting: Setting, blanks: Joint
) -> LinearModel:
    """Return the model with the buffer's expected light marked as stray.

    What remains unknown of it leaves an error of second order, which is allowed for as more stray
    light. So a histogram that may hold no dye says nothing about that dye.
    """
    buffer: Columns = {
        key: block
        for key, block in model.shared.items()
        if isinstance(key, tuple) and key[0] == Allowance.BUFFER
    }
    if not buffer:
        return model
    stray, errors = blanks.predicted(buffer)
    weights = model.share_of_signal
    share, unsure = weights @ stray, np.linalg.norm(weights @ errors)
    left = unsure**2 / max(1 - share, unsure, 1e-300) * abs(model.signal.sum())
    key = Allowance.BUFFER, sample, colours_nm(setting)
    shared = {**model.shared, key: left * stray_shapes(model.histogram, stride=1)}
    return replace(model, stray=stray, shared=shared)
