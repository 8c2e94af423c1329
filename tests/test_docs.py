"""The manual's commands run, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

import labloop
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
    assert sorted(re.findall(r"^::: labloop\.(\w+)", PAGES["docs/api.md"], re.M)) == labloop.__all__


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
