"""Commands that start, steer and inspect a run."""

import labloop
from labloop.cli.common import Json, RunFolder, describe_status, show


def status(folder: RunFolder, as_json: Json = False) -> None:
    """Show where a run stands, whether it is live or not."""
    result = labloop.status(folder)
    show(result, as_json, describe_status(result))
