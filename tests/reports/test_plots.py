from xml.etree import ElementTree

import numpy as np
import pytest

from labloop.core.errors import InputError
from labloop.reports import style
from labloop.reports.plots.rehearsal import plot_rehearsal
from labloop.tcspc.figures.decay_plot import MAX_POINTS, fits_figure
from labloop.tcspc.figures.residuals import autocorrelation, mean_square
from labloop.tcspc.likelihood.fitted import FittedDecay
from tests.reports.runs import HTML


def plot_fits(fits, path, title=""):
    colours = dict.fromkeys(fits, style.colour(0))
    with style.styled():
        return style.save(fits_figure(fits, colours, title, MAX_POINTS), path)


def fitted(lifetime_ns, n_bins=2048):
    """A 3 ns decay, and a fit to it with the given lifetime."""
    time_ns = np.arange(n_bins) * 40 / n_bins

    def curve(tau_ns):
        return 5 + 9000 * np.exp(-(time_ns - 2) / tau_ns) * (time_ns > 2)

    counts = np.random.default_rng(0).poisson(curve(3.0)).astype(float)
    expected, irf = curve(lifetime_ns), np.exp(-(((time_ns - 2) / 0.1) ** 2))
    margin = 1.96 * np.sqrt(expected)
    window = slice(50, n_bins - 50)
    return FittedDecay(
        {}, time_ns, counts, irf, window, expected, expected - margin, expected + margin
    )


def text_of(path):
    return "\n".join(ElementTree.parse(path).getroot().itertext())


def test_chi_squared_tells_a_right_fit_from_a_wrong_one():
    assert mean_square(fitted(3.0)) == pytest.approx(1, abs=0.1)
    assert mean_square(fitted(3.1)) > 1.5


def test_autocorrelation_is_the_plain_sum():
    residuals = np.random.default_rng(1).normal(size=101)
    exact = np.correlate(residuals, residuals, "full")[100:151] / (residuals @ residuals)
    assert autocorrelation(residuals) == pytest.approx(exact)


def test_the_fit_plot_names_each_model_as_typed(tmp_path):
    fits = {"$a_{$ <b>": fitted(3.0), "_wrong\x1b": fitted(3.1)}
    text = text_of(plot_fits(fits, tmp_path / "new" / "fit.SVG", title=HTML))
    for part in ("$a_{$ <b>", "_wrong?", HTML, f"χ²/bin = {mean_square(fitted(3.1)):.2f}"):
        assert part in text


def test_a_decay_figure_keeps_its_style_when_the_user_saves_or_shows_it(tmp_path):
    with style.styled():
        figure = fits_figure({"1exp": fitted(3.0)}, {"1exp": style.colour(0)}, "", MAX_POINTS)
    figure.savefig(tmp_path / "later.svg")
    assert "Counts per bin" in text_of(tmp_path / "later.svg")
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(("suffix", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_the_format_follows_the_name(tmp_path, suffix, magic):
    path = plot_fits({"fit": fitted(3.0, 65536)}, tmp_path / f"fit.{suffix}")
    assert path.read_bytes().startswith(magic)


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="must end in"):
        plot_fits({"fit": fitted(3.0)}, tmp_path / "fit.docx")


@pytest.mark.parametrize(("seconds", "axis"), [(0.0, "Measurements"), (9.0, "Instrument time")])
def test_the_rehearsal_plot_shows_every_policy_and_its_wrong_verdicts(tmp_path, seconds, axis):
    def policy(*outcomes):
        runs = [
            {"outcome": outcome, "instrument_seconds": seconds * 6**k, "n_measurements": k}
            for k, outcome in enumerate(outcomes)
        ]
        return {"runs": runs, **{k: outcomes.count(k) for k in ("right", "wrong", "undecided")}}

    policies = {"adaptive": policy("right", "right", "undecided"), "$plan": policy(*["wrong"] * 3)}
    text = text_of(plot_rehearsal({"policies": policies}, tmp_path / "policies.svg"))
    for part in ("adaptive", "0 wrong", "$plan", "3 wrong", axis):
        assert part in text
