"""Commands for a person to paste, which work in cmd, PowerShell and sh."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import PurePath

_PLAIN = re.compile(r"[\w./:=+-]+")
# Between double quotes, sh or PowerShell would still act on these.
_ACTIVE = re.compile(r'[$`"“”„]|!(?!$)|\\\\|\\$')


def command_line(words: Iterable[str | PurePath]) -> str:
    """Join the words. Give each path as a path: all three shells take forward slashes."""
    return " ".join(_quoted(_spelt(word)) for word in words)


def _spelt(word: str | PurePath) -> str:
    if isinstance(word, str):
        return word
    return "./" * str(word).startswith(("-", "~")) + word.as_posix()


def _quoted(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    if not _ACTIVE.search(word):
        return f'"{word}"'
    # No spelling suits all three, so this one is for the system's usual shell.
    return "'" + word.replace("'", "''") + "'" if os.name == "nt" else shlex.quote(word)
