"""Find the plug-in that a study's instrument section names."""

from collections.abc import Mapping
from typing import Any

from labloop.core.errors import InputError, did_you_mean
from labloop.core.plug_ins import installed
from labloop.instruments.protocol import Rig, RigBuilder, RigContext


def load_plug_in(group: str, name: object, place: str) -> Any:
    """Load the entry point called `name`; `place` starts the message if there is none."""
    entries = installed(group)
    if not isinstance(name, str) or name not in entries.names:
        advice = did_you_mean(str(name), sorted(entries.names))
        raise InputError(f"{place}: {name!r} is not installed; {advice}")
    try:
        return entries[name].load()
    except ImportError as error:
        raise InputError(f"{place}: {name!r} cannot be loaded: {error}") from None


def build_rig(section: object, context: RigContext) -> Rig:
    """Validate an `[instrument]` table. Its plug-in receives it without `kind`."""
    if not isinstance(section, Mapping):
        raise InputError(
            f'{context.source}: instrument: it must be a table, with a kind such as "manual"'
        )
    options = dict(section)
    if options and "kind" not in options:
        raise InputError(
            f'{context.source}: instrument.kind: this key is missing; add it, as in kind = "manual"'
        )
    kind = options.pop("kind", "manual")
    builder: RigBuilder = load_plug_in(
        "labloop.instruments", kind, f"{context.source}: instrument.kind"
    )
    return builder(options, context)
