"""Commands to a live run: pause, resume and stop, each checked against the run's secret."""

import hmac
import json
from collections.abc import Callable
from pathlib import Path

import zmq

from labloop.core.errors import InputError, InstrumentError, LabloopError
from labloop.runtime.journal.reader import Event, Journal
from labloop.runtime.messages.events import LOOPBACK, PROTOCOL_VERSION
from labloop.runtime.messages.live import SECRET, find_live

ACKNOWLEDGEMENTS = {
    "pause": "The run will pause after this measurement, with any shutter closed.",
    "resume": "The run will continue.",
    "stop": "The run will stop, with any shutter closed.",
}
MAX_REQUEST_BYTES = 4096
REPLY_TIMEOUT_S = 30


class ControlServer:
    """Answers requests. `obey` saves a command in the journal, and returns its event."""

    def __init__(self, context: zmq.Context) -> None:
        self.socket = context.socket(zmq.REP)
        self.socket.maxmsgsize = MAX_REQUEST_BYTES
        self.socket.bind(LOOPBACK)
        self.address = self.socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def answer(self, secret: str, obey: Callable[[str], Event]) -> None:
        """Reply to one waiting request."""
        reply: dict[str, object]
        try:
            event = obey(_command(self.socket.recv_multipart()[0], secret))
            reply = {"ok": True, "seq": event.seq, "message": event.message}
        except LabloopError as error:
            reply = {"ok": False, "message": str(error)}
        self.socket.send_json({"version": PROTOCOL_VERSION, **reply})

    def close(self) -> None:
        # Long enough for the acknowledgement of a stop to leave.
        self.socket.close(linger=500)


def _command(frame: bytes, secret: str) -> str:
    try:
        request = json.loads(frame)
        version, offered, command = request["version"], request["secret"], request["command"]
        authorised = hmac.compare_digest(offered, secret)
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InputError(
            "a request must be a JSON object with version, secret and command"
        ) from None
    if not authorised:
        raise InputError(f"wrong secret; send the contents of the run's {SECRET}")
    if version != PROTOCOL_VERSION:
        raise InputError(f"this run uses version {PROTOCOL_VERSION} of the protocol")
    if command not in list(ACKNOWLEDGEMENTS):
        raise InputError(f"unknown command; choose from {', '.join(ACKNOWLEDGEMENTS)}")
    return str(command)


def send_command(folder: Path | str, command: str) -> str:
    """Send a command to a running run. Return its answer, once the journal has the command."""
    Journal(folder).close()
    supervisor = find_live(folder)
    if supervisor is None:
        raise InputError(f"{folder}: is not running, so there is nothing to {command}")
    path = Path(folder) / SECRET
    try:
        secret = path.read_text(encoding="ascii")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; only the run's owner may control it") from None
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.linger = 0
        socket.connect(supervisor.control)
        socket.send_json({"version": PROTOCOL_VERSION, "secret": secret, "command": command})
        if not socket.poll(1000 * REPLY_TIMEOUT_S):
            raise InstrumentError(
                f"{folder}: process {supervisor.pid} did not acknowledge the {command} within "
                f"{REPLY_TIMEOUT_S} s, so the run continues. If Ctrl+Z suspended it, type `fg` "
                "in its terminal. Ending that process also makes the instrument safe"
            )
        reply = json.loads(socket.recv())
    if not reply["ok"]:
        raise InputError(f"{folder}: {reply['message']}")
    return str(reply["message"])
