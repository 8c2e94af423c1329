"""The manual's commands run, it names every option and key, and its links lead somewhere."""

import importlib
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer.main

import labloop
from labloop.cli.app import app
from labloop.core.sections import Section
from tests.paths import ROOT

PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", [name for name, text in PAGES.items() if blocks(text, "console")])
def test_the_commands_on_a_page_run_in_order(name, tmp_path):
    shutil.copytree(ROOT / "config", tmp_path / "config")
    for file, text in blocks(PAGES[name], r"\w+ file=(\S+)"):
        (tmp_path / file).write_text(text, encoding="utf-8")
    for line in re.findall(r"^\$ (.*)", "".join(blocks(PAGES[name], "console")), re.MULTILINE):
        command = [sys.executable, "-m", *shlex.split(line, comments=True)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=900)
        assert done.returncode == 0, (line, done.stderr[-2000:])


def test_the_site_lists_every_page_and_every_public_name():
    listed = re.findall(r"- (\S+\.md)", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"))
    assert {f"docs/{page}" for page in listed} == {p for p in PAGES if p.startswith("docs/")}
    rendered = re.findall(r"^::: labloop\.(\w+)", PAGES["docs/reference/api.md"], re.MULTILINE)
    assert sorted(rendered) == labloop.__all__


def words_in_code():
    """Return the words that the manual sets as code, since many keys are plain English too."""
    manual = "".join(text for name, text in PAGES.items() if name.startswith("docs/"))
    code = re.findall(r"^```.*?^```|`[^`]+`", manual, re.DOTALL | re.MULTILINE)
    return set(re.findall(r"--[\w-]+|\w+", " ".join(code)))


def test_the_manual_names_every_command_and_option():
    commands = typer.main.get_command(app).commands
    spellings = [[name] for name in commands] + [
        option.opts + option.secondary_opts
        for command in commands.values()
        for option in command.params
        if option.param_type_name == "option"
    ]
    named = words_in_code()
    assert ["--irf-dye-ns"] in spellings
    assert [each for each in spellings if named.isdisjoint(each)] == []


def sections_under(base):
    for section in base.__subclasses__():
        if section.__module__.startswith("labloop"):
            yield section
            yield from sections_under(section)


def test_the_manual_names_every_key_of_a_study_file():
    for root in (ROOT, ROOT / "drivers", ROOT / "simulators"):
        for path in root.glob("labloop*/**/*.py"):
            if re.search(r"^class \w+\(.*(Section|Options)", path.read_text("utf-8"), re.MULTILINE):
                importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
    keys = {
        field.alias or name
        for section in sections_under(Section)
        for name, field in section.model_fields.items()
    }
    assert {"decisive", "trip_rate_hz", "sync_level_mv", "room_light"} <= keys
    filled_in_by_labloop = {"resource"}
    assert keys - words_in_code() <= filled_in_by_labloop


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_a_page_and_a_heading(name):
    prose = re.sub(r"^```.*?^```", "", PAGES[name], flags=re.DOTALL | re.MULTILINE)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / name).parent / file if file else ROOT / name
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", h).lower().replace(" ", "-") for h in headings
            ]
