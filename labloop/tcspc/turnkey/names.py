"""Which samples a file's name mentions."""

import re
from collections.abc import Iterable

_WORD = re.compile(r"[^\W\d_]+|\d+(?:\.\d+)?")


def _words(name: str) -> list[str]:
    return _WORD.findall(name.casefold())


def named_in(stem: str, names: Iterable[str]) -> list[str]:
    """Return the names that stand in a file's stem as whole words, and not within a longer one.

    Case and punctuation are ignored. So "Donor-only 2" holds donor_only, but not donor, and "c14"
    does not hold c1.
    """
    words, spans = _words(stem), set()
    for name in names:
        own = _words(name)
        starts = [k for k in range(len(words)) if own and words[k : k + len(own)] == own]
        spans |= {(name, start, start + len(own)) for start in starts}
    return sorted(
        {
            name
            for name, start, stop in spans
            if not any(a <= start and stop <= b and b - a > stop - start for _, a, b in spans)
        }
    )
