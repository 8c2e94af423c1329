"""Sharp echoes of a decay: a reflection in the optics, or a peak of a detector's afterpulses.

An echo is a step up, which no decay can imitate, so a histogram shows its own. Left in, it passes
for ripple, and its smooth part for another lifetime. Allowing for one at every delay would cost
real components their evidence, so only those that show are allowed for.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from labloop.core.measurement import FloatArray
from labloop.tcspc.likelihood.anchor import free_components
from labloop.tcspc.likelihood.nuisance import LinearModel

# Noise goes this far at one of the delays in about one histogram of a thousand.
_LEAST_SDS = 4.0
_MOST_ECHOES = 4
# The neighbouring delays give an echo its exact place and its width.
_NEIGHBOURS = 2


def with_sharp_echoes(model: LinearModel) -> LinearModel:
    """Return the model with columns for each echo that stands out of a free fit's residuals."""
    histogram = model.histogram
    response, edges, anchor = histogram.response, histogram.edges, histogram.anchor
    echoes = response.echoes(anchor.coordinates, edges, anchor.shift_bins)
    if not echoes.size:
        return model
    free = model.basis @ free_components(response, histogram.counts, edges).T
    residual = histogram.counts - model.offset - model.signal
    for _ in range(_MOST_ECHOES):
        columns = _clearest(echoes, residual, model.marginal_covariance() + free @ free.T)
        if columns is None:
            break
        model = replace(model, own=np.column_stack([model.own, columns]))
    return model


def _clearest(
    echoes: FloatArray, residual: FloatArray, covariance: FloatArray
) -> FloatArray | None:
    """Return the columns around the best delay, at its fitted size, if it stands out."""
    factor = np.linalg.cholesky(covariance)
    white = solve_triangular(factor, np.column_stack([residual, echoes]), lower=True)
    norms = np.linalg.norm(white[:, 1:], axis=0) + 1e-300
    sds = white[:, 0] @ white[:, 1:] / norms
    best = int(sds.argmax())
    # Ripple also fits echoes, but it leaves as much misfit elsewhere.
    elsewhere = max(np.median(white[:, 0] ** 2) / 0.455, 1.0)
    if sds[best] < _LEAST_SDS * np.sqrt(elsewhere):
        return None
    near = slice(max(best - _NEIGHBOURS, 0), best + _NEIGHBOURS + 1)
    return sds[best] / norms[best] * echoes[:, near]
