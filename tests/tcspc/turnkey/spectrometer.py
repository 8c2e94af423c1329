"""A study on a spectrometer that a person operates, and the files that it would save."""

import numpy as np
from scipy.stats import exponnorm, norm

N_BINS, WIDTH_NS = 256, 0.1
STUDY = """
[design]
exposure_s = { min = 1, max = 100 }
[hypotheses]
one = { decay = "1exp" }
two = { decay = "2exp" }
[samples]
"my dye" = { role = "main" }
buffer = { role = "blank" }
[inference]
particles = 200
[instrument]
kind = "manual"
repetition_mhz = 20
irf = "irf.txt"
"""


def counts(seed, tau_ns=3.0, centre_ns=3.0, photons=2e5):
    """Return a decay, or with no lifetime the response."""
    shape = exponnorm(tau_ns / 0.2, centre_ns, 0.2) if tau_ns else norm(centre_ns, 0.2)
    expected = photons * np.diff(shape.cdf(np.arange(N_BINS + 1) * WIDTH_NS)) + 2
    return np.random.default_rng(seed).poisson(expected)


def text_of(values, header=""):
    rows = "".join(f"{k * WIDTH_NS:.1f}\t{count}\n" for k, count in enumerate(values))
    return f"{header}time (ns)\tcounts\n{rows}"


def save(path, values, header=""):
    path.write_text(text_of(values, header), encoding="utf-8")
    return path


def write_study(folder, text=STUDY):
    save(folder / "irf.txt", counts(0, None))
    (folder / "study.toml").write_text(text, encoding="utf-8")
    return folder / "study.toml"
