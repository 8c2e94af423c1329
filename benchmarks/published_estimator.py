"""The variational estimator as published (Mavrogonatou 2021, chapter 5): the baseline.

For draws x from P and z from Q, it minimises over a > 0

    mean(-ln(N a)) + a' K(x, x) a / (2 rho) - a' K(x, z) 1 / (rho N),

and reports the first term as KL(P || Q).
"""

from itertools import permutations

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist


def published_kl(x, z, rho_n=0.1):
    """Return KL(P || Q) from draws of shape (N, n_values), with rho = rho_n / N."""
    n = len(x)
    rho = rho_n / n
    bandwidth = np.vstack([x, z]).var(axis=0).sum()
    gram = np.exp(-cdist(x, x, "sqeuclidean") / bandwidth) / rho
    pull = np.exp(-cdist(x, z, "sqeuclidean") / bandwidth).mean(axis=1) / rho

    def objective(a):
        return -np.log(n * a).mean() + a @ gram @ a / 2 - a @ pull

    a = np.full(n, 1 / n)
    for _ in range(100):
        gradient = gram @ a - pull - 1 / (n * a)
        step = -cho_solve(cho_factor(gram + np.diag(1 / (n * a**2))), gradient)
        if -gradient @ step < 1e-7:
            break
        length = min(1.0, 0.95 / max((-step / a).max(), 1e-12))
        while objective(a + length * step) > objective(a) and length > 1e-9:
            length /= 2
        a = a + length * step
    return float(-np.log(n * a).mean())


def published_utility(predictives, rng):
    """Return the mean over ordered pairs, for hypotheses at even odds."""
    draws = [each.draw(rng) for each in predictives]
    return float(np.mean([published_kl(x, z) for x, z in permutations(draws, 2)]))
