"""What a device's replies mean: readings, and words that are read back."""

import re

from labloop.core.errors import InstrumentError
from labloop_drivers.visa_rig.section import Comma
from labloop_drivers.wire import number, unexpected

# SCPI writes overload and "not a number" as 9.9e37 and 9.91e37.
_OVERLOAD = 9e37
_WITH_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_WITH_THOUSANDS = re.compile(r"[+-]?\d{1,3}(,\d{3})+(\.\d*)?")
_SWITCH = {"ON": "1", "OFF": "0"}


def numbers_in(reply: str, query: str, comma: Comma | None) -> list[float]:
    """Return the numbers in a reply, with NaN for an overload."""
    if comma is None and (_WITH_DECIMAL_COMMA.fullmatch(reply) or _WITH_THOUSANDS.fullmatch(reply)):
        raise InstrumentError(
            f"instrument: {query!r} was answered {reply[:80]!r}, which may be one number or "
            'several. Say what its comma means: add comma = "decimal", "thousands" or "separator" '
            "to [instrument], or resume with, for example, --set instrument.comma=decimal"
        )
    if comma == "decimal":
        parts = reply.replace(",", ".").split(";")
    elif comma == "thousands":
        parts = [reply.replace(",", "") if _WITH_THOUSANDS.fullmatch(reply) else reply]
    else:
        parts = reply.split(",")
    try:
        values = [number(part, query) for part in parts]
    except InstrumentError:
        raise unexpected(query, reply, ", which is not a number or a list of numbers") from None
    return [value if abs(value) < _OVERLOAD else float("nan") for value in values]


def names_word(reply: str, word: str) -> bool:
    """Whether a reply is this word: whole, in SCPI's short or long form, or as 1 or 0."""
    reply = reply.strip("\"'")
    found, wanted = (_SWITCH.get(text.upper(), text.upper()) for text in (reply, word))
    try:
        return found == wanted or float(found) == float(wanted)
    except ValueError:
        return found in _short_forms(word) or wanted in _short_forms(reply)


def _short_forms(keyword: str) -> set[str]:
    """SCPI keeps four letters, or three if the fourth is a vowel, and any number after them."""
    parts = re.fullmatch(r"([A-Za-z]+)(\d*)", keyword)
    if not parts:
        return set()
    letters, suffix = parts.groups()
    forms = set()
    if len(letters) > 4:
        forms.add(letters[: 3 if letters[3].upper() in "AEIOU" else 4].upper())
    # Manuals write the short form in capitals, as in VOLTage.
    if capitals := re.fullmatch(r"([A-Z]+)[a-z]+", letters):
        forms.add(capitals[1])
    return {form + suffix for form in forms}
