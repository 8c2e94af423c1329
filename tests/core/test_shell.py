import json
import os
import shutil
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import pytest

from labloop.core.shell import command_line

WORDS = ["x=1e-05", "sample=my dye", "a&b (2)", "it's", "a,b;c", "5% <OD>|^", "@é#*{1}", "µM=2"]
SHELLS = {
    "sh": lambda line: ["sh", "-c", line],
    "cmd": lambda line: f'cmd /d /s /c "{line}"',
    "pwsh": lambda line: ["pwsh", "-NoProfile", "-Command", line],
}


def as_read_by(shell, words, folder):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    (folder / "echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    python = Path(sys.executable)
    env = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    line = command_line([python.name, "echo.py", *words])
    return json.loads(subprocess.check_output(SHELLS[shell](line), cwd=folder, env=env))


@pytest.mark.parametrize("shell", SHELLS)
def test_each_shell_reads_the_same_words(shell, tmp_path):
    paths = [PureWindowsPath(r"C:\My runs\night 1"), PureWindowsPath(r"\\pc\lab\r"), Path("-r")]
    spelt = ["C:/My runs/night 1", "//pc/lab/r", "./-r"]
    assert as_read_by(shell, [*WORDS, *paths], tmp_path) == WORDS + spelt


@pytest.mark.skipif(os.name == "nt", reason="these are quoted for PowerShell there")
def test_words_that_no_spelling_suits_everywhere_are_quoted_for_this_system(tmp_path):
    words = ["$HOME", "a`b`", 'say "x"', "a!b", "end\\", ""]
    assert as_read_by("sh", words, tmp_path) == words
