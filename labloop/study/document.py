"""A study file's text as a table, with the `--set` overrides applied."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from labloop.core.errors import InputError, did_you_mean
from labloop.core.stored import as_stored, strict
from labloop.core.user_code import strings_in

MAX_STUDY_BYTES = 4_000_000
MAX_INPUT_BYTES = 500_000_000
MAX_KEY_CHARACTERS = 1000
# tomllib's time and memory grow with the square of a key's parts, and by about 1 kB for each table.
MAX_KEY_PARTS = 16
MAX_TABLES = 120_000
_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?"""
# Comments and long strings are matched only to be passed over. No branch backtracks.
_TOKEN = re.compile(
    r"""\#[^\n]*+|"{3}(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}|'{3}(?:[^']|'(?!''))*+'{0,5}"""
    rf"|(?P<header>^[ \t]*+\[\[?[ \t]*+(?!\"{{3}}|'{{3}}))?"
    rf"(?P<key>(?:{_PART})(?:[ \t]*+\.[ \t]*+(?:{_PART})){{0,{MAX_KEY_PARTS}}}+)"
    r"(?P<assigned>[ \t]*+=)?",
    re.MULTILINE,
)
_BACKSLASH = (
    "between double quotes a backslash starts an escape, such as \\n or \\t; write a Windows path "
    "with forward slashes (\"C:/data/irf.csv\") or between single quotes ('C:\\data\\irf.csv')"
)
_EXAMPLE = "as in --set stop.max_hours=2"


def read_text(path: Path) -> str:
    """Read a study file, which TOML requires to be UTF-8. Notepad's byte-order mark is fine."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_STUDY_BYTES + 1)
        if len(content) > MAX_STUDY_BYTES:
            raise InputError(
                f"{path}: a study file may be at most {MAX_STUDY_BYTES // 10**6} MB; move its "
                "measurements to a CSV file"
            )
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the study file ({error.strerror}); check the path, "
            "or start from an example with `labloop init`"
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the study file is not UTF-8 text; save it as UTF-8") from None


def parse_document(text: str, source: str, overrides: Sequence[str] = ()) -> dict[str, object]:
    """Return the study's tables."""
    _check_keys(text, source)
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        raise InputError(
            f"{source}: this is not valid TOML: {error}{_cause(error, text)}"
        ) from None
    except RecursionError:
        raise InputError(f"{source}: its lists or tables nest too deeply; flatten them") from None
    stated = {name: set(priors) for name, _, priors in _priors(document)}
    for override in overrides:
        _apply(document, override)
    if strict():
        _refuse_misspelt_priors(document, stated)
    return document


def _priors(document: dict[str, object]) -> Iterator[tuple[str, object, dict[str, object]]]:
    """Yield the name, the table and the priors of each hypothesis whose mean is a formula."""
    tables = document.get("hypotheses")
    for name, table in tables.items() if isinstance(tables, dict) else ():
        if isinstance(table, dict) and "mean" in table and isinstance(table.get("priors"), dict):
            yield name, table, table["priors"]


def _refuse_misspelt_priors(document: dict[str, object], stated: dict[str, set[str]]) -> None:
    """Refuse a parameter that `--set` has added, if it has nothing to do with the others."""

    def names_in(value: object) -> set[str]:
        return set(re.findall(r"\w+", " ".join(strings_in(value))))

    for name, table, priors in _priors(document):
        for added in priors.keys() - stated.get(name, priors):
            is_derived = names_in(priors[added]) & priors.keys()
            if added not in names_in([table, document.get("target")]) and not is_derived:
                raise InputError(
                    f"--set hypotheses.{name}.priors.{added}: no formula uses {added}; "
                    f"{did_you_mean(added, sorted(stated[name]))}"
                )


def stored_document(text: str, source: str, overrides: Sequence[str]) -> dict[str, object]:
    """Return the tables of a run's study, which may be older than the limits on keys."""
    with as_stored():
        return parse_document(text, source, overrides)


def _check_keys(text: str, source: str) -> None:
    """Refuse keys that are too long or too many, before tomllib spends minutes on them."""
    if not strict():
        return
    n_tables = 0
    for token in _TOKEN.finditer(text):
        key = token["key"]
        if not key or (len(key) < MAX_KEY_PARTS and not (token["header"] or token["assigned"])):
            continue
        # A header's key is followed by its bracket, and the first value of a list by a comma.
        is_key = token["assigned"] or (token["header"] and not text.startswith(",", token.end()))
        n_parts = len(re.findall(_PART, key))
        if is_key:
            n_tables += n_parts - bool(token["assigned"])
        if n_parts > MAX_KEY_PARTS or (is_key and len(key) > MAX_KEY_CHARACTERS):
            line = text.count("\n", 0, token.start()) + 1
            raise InputError(f"{source}, line {line}: {_too_long(key)}")
        if n_tables > MAX_TABLES:
            raise InputError(
                f"{source}: a study may have at most {MAX_TABLES:,} tables; move its measurements "
                "to a CSV file"
            )


def _too_long(key: str) -> str:
    return (
        f"the key {key[:40]}... is too long; a key may have {MAX_KEY_PARTS} dotted parts "
        f"and {MAX_KEY_CHARACTERS} characters"
    )


def _cause(error: ValueError, text: str) -> str:
    """Explain an error whose line shows a habit that TOML does not share."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    if "\\" in line.partition('"')[2]:
        return f"; {_BACKSLASH}"
    if pasted := re.search("[\xa0\u2018\u2019\u201c\u201d\u2212]", line):
        return f"; the line has a {unicodedata.name(pasted[0]).lower()}, so type that part again"
    return ""


def _apply(document: dict[str, object], override: str) -> None:
    path, equals, text = override.partition("=")
    keys = [key.strip() for key in path.split(".")]
    if strict() and (len(keys) > MAX_KEY_PARTS or len(path) > MAX_KEY_CHARACTERS):
        raise InputError(f"--set: {_too_long(path)}")
    if not equals or not all(keys):
        raise InputError(f"--set {override}: write SECTION.KEY=VALUE, {_EXAMPLE}")
    holder: Any = document
    for depth, key in enumerate(keys):
        index: Any = key
        if isinstance(holder, list) and key.isdecimal() and int(key) < len(holder):
            index = int(key)
        elif isinstance(holder, list):
            raise InputError(
                f"--set {override}: {'.'.join(keys[:depth])} is a list of {len(holder)}; "
                "name an entry by its position, counting from 0"
            )
        elif not isinstance(holder, dict):
            raise InputError(f"--set {override}: {'.'.join(keys[:depth])} is a value, not a table")
        if depth == len(keys) - 1:
            holder[index] = _value(text.strip(), f"--set {path}")
        else:
            holder = holder[index] if isinstance(holder, list) else holder.setdefault(key, {})


def _value(text: str, place: str) -> object:
    if text.startswith(("{", "[")) or "\n" in text:
        _check_keys(text, place)
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        if "\\" in text.partition('"')[2]:
            raise InputError(f"{place}: {_BACKSLASH}") from None
        # Shells strip the quotes from words, formulas and paths.
        return text


def locate_beside(study_path: Path, name: str) -> Path:
    """Resolve a path that a study file names, which is relative to that file."""
    path = study_path.parent / Path(name).expanduser()
    # Unlike Path's method, this one answers for a name that is too long to be a file's.
    if not os.path.isfile(path):  # noqa: PTH113
        if re.search(r"[\b\t\n\f\r]", name):
            raise InputError(f"{study_path}: there is no file {name!r}: {_BACKSLASH}")
        advice = "paths are relative to the study file"
        if "\\" in name and os.sep != "\\":
            advice = "backslashes separate folders only on Windows, so write forward slashes"
        raise InputError(
            f"{study_path}: there is no file {name!r} (looked for {path.absolute()}); {advice}"
        )
    if path.stat().st_size > MAX_INPUT_BYTES:
        raise InputError(
            f"{study_path}: {name!r} is over {MAX_INPUT_BYTES // 10**6} MB, and a run keeps a copy "
            "of every input; export the part that the study needs"
        )
    return path
