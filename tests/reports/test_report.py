import base64
import json
import math
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import pytest
from typer.testing import CliRunner

import labloop
from labloop.cli.app import app
from labloop.core.wording import describe_probability as probability
from labloop.reports import readings as presenter
from labloop.reports import record
from labloop.reports.blocks import bayes_factor, between, number, with_error
from labloop.reports.results import open_results
from labloop.runtime.runs import create_run, open_run
from tests.reports.runs import FORMULA, HTML, LINES, PEAK, PLANE, WORDS, make_run


class Page(HTMLParser):
    """A report's text, tags, links and the text of its figures."""

    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.sources, self.links = "", set(), [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.figures = {
            svg.stem: "\n".join(ElementTree.parse(svg).getroot().itertext())
            for svg in (path.parent / "figures").iterdir()
        }
        assert "could not be computed" not in self.text or "broken" in self.text

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name == "src"]
        self.links += [value for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def page(lines, tmp_path_factory):
    return Page(labloop.report(lines, tmp_path_factory.mktemp("page")))


def test_an_unfinished_run_claims_no_verdict(page):
    assert "No verdict yet." in page.text and "provisional" in page.text
    assert "This is not a verdict." in page.text
    plots = {"evidence", "utility", "fits", "residuals", "posterior-1", "posterior-2"}
    assert set(page.figures) == plots
    assert "forbidden" in page.figures["utility"] and "chosen" in page.figures["utility"]


def test_the_page_needs_no_network(page):
    assert len(page.sources) == len(page.figures)
    for source in page.sources:
        prefix, content = source.split(",")
        assert prefix == "data:image/svg+xml;base64"
        assert ElementTree.fromstring(base64.b64decode(content)).tag.endswith("svg")
    assert all(link.startswith(("#", "figures/")) for link in page.links)


def test_names_stay_text(page):
    assert not page.tags & {"script", "i"}
    for text in (HTML, FORMULA, "<img src=x onerror=alert(1)>", "<b>a</b>", "<i>mistyped</i>"):
        assert text in page.text
    assert HTML in page.figures["fits"] and FORMULA in page.figures["evidence"]


def test_the_report_says_what_is_left_out_and_how_to_repeat_it(page):
    assert "1 measurement excluded" in page.text
    assert "labloop suggest study.toml --seed 1" in page.text and LINES.strip() in page.text


@pytest.mark.parametrize(
    ("values", "headline"),
    [
        ([1.2, 4.6, 13.3, 21.4], f"The data favour “{HTML}” decisively."),
        ([1.2, 30.0, -9.0, 21.4], "No verdict: none of the hypotheses fits the data."),
        ([1.0, 1.1, 1.3, 1.9], "No verdict: the budget ran out first."),
    ],
    ids=["decisive", "no model fits", "budget"],
)
def test_a_finished_run_opens_with_its_ending(tmp_path, values, headline):
    readings = [({"x": x, "batch": "=b"}, y) for x, y in zip((0, 2, 6, 10), values, strict=True)]
    folder = make_run(tmp_path, LINES + "[stop]\nchecks = 0\nmax_measurements = 4\n", readings)
    with open_run(folder, write=True) as run:
        assert run.decide().kind == "ended"
    text = Page(labloop.report(folder)).text
    assert headline in text and "provisional" not in text
    assert ("Robustness" in text) == ("favour" in headline)


def test_the_command_that_repeats_a_run_is_quoted_for_windows_too(tmp_path):
    (tmp_path / "my study.toml").write_text(PEAK, encoding="utf-8")
    with open_results(create_run(tmp_path / "my study.toml", tmp_path / "run", seed=1)) as results:
        _, command, *_ = record.repeating(results)
    assert command.text.startswith('labloop suggest "my study.toml" --seed 1')


def test_a_run_with_no_data_names_its_first_setting(tmp_path):
    folder = make_run(tmp_path, PEAK)
    with open_run(folder, write=True) as run:
        x = run.decide().data["setting"]["x"]
    page = Page(labloop.report(folder))
    assert f"The run has chosen x = {x:g}" in page.text and "no usable measurement" in page.text


@pytest.mark.parametrize(
    ("study", "readings", "figures"),
    [
        (PLANE, [({"u": 1.0 + k, "v": 2, "w": k / 8}, [k, 3]) for k in range(8)], {"evidence"}),
        (WORDS, [({"observable": "left"}, 0.3), ({"observable": "both"}, [1, 1.1])], {"pairs"}),
        (PEAK, [({"x": 4.0}, 0.5), ({"x": 6.0}, 0.45)], {"pairs", "target-1"}),
    ],
    ids=["vector outcome on a plane", "words alone", "target with settings used once"],
)
def test_every_kind_of_study_is_drawn(tmp_path, study, readings, figures):
    page = Page(labloop.report(make_run(tmp_path, study, readings)))
    assert set(page.figures) >= {"utility", "fits", "posterior-1", *figures}


def test_a_decay_study_without_a_reference_dye_is_called_uncalibrated(decays, tmp_path):
    page = Page(labloop.report(decays, tmp_path))
    for text in ("Uncalibrated", "A dry run", "power cut", "tau1_ns"):
        assert text in page.text
    assert "Autocorrelation" in page.figures["decay-1"]


def test_one_failed_section_costs_no_other(lines, tmp_path, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("broken")

    monkeypatch.delenv("LABLOOP_DEBUG")
    monkeypatch.setattr(presenter, "readings_figure", fail)
    before = dict(matplotlib.rcParams)
    result = CliRunner().invoke(app, ["report", str(lines), "--out", str(tmp_path), "--json"])
    assert json.loads(result.stdout) == {"report": str(tmp_path / "report.html")}
    page = Page(tmp_path / "report.html")
    assert "unexpected RuntimeError: broken" in page.text and "posterior-1" in page.figures
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize("command", ["report", "export"])
def test_a_folder_that_is_no_run_is_refused_untouched(tmp_path, monkeypatch, command):
    monkeypatch.delenv("LABLOOP_DEBUG")
    assert CliRunner().invoke(app, [command, str(tmp_path)]).exit_code == 2
    assert not list(tmp_path.iterdir())


def test_numbers_are_written_to_their_precision():
    assert with_error(5.01234, 0.0213) == "5.012 ± 0.021"
    assert with_error(-2104.7, 130) == "−2100 ± 130"
    assert with_error(3.2e-9, 1.5e-10) == "3.20e−09 ± 1.5e−10"
    assert between(0.0123, 71000, 18000) == "0.0123 to 71,000"
    assert number(None) == number(math.nan) == "–"
    assert [probability(p) for p in (1.0, 0.998, 0.0)] == ["> 99.99 %", "99.80 %", "< 0.01 %"]
    assert [bayes_factor(math.log(10) * k) for k in (0.5, 5, 900)] == ["3.16", "100,000", "10⁹⁰⁰"]
