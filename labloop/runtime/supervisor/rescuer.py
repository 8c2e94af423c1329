"""The backup process. It makes the instrument safe if the worker could not, by opening it again.

Building the study takes seconds, so it does that in advance. It then waits for a second line on
its standard input before it acts.
"""

import json
from contextlib import ExitStack
from pathlib import Path

from labloop.runtime.journal.reader import Journal
from labloop.runtime.locks import own_journal
from labloop.runtime.runs import stored_study
from labloop.runtime.supervisor.child import reporting_errors, say, take_orders
from labloop.runtime.supervisor.interrupts import deferred_session_end


def main() -> None:
    orders = take_orders()
    if not (line := orders.readline()):
        return
    folder = Path(json.loads(line)["folder"])
    with reporting_errors(), ExitStack() as stack:
        stack.enter_context(deferred_session_end(lambda: say(dismissed=True), last=True))
        with Journal(folder) as journal:
            rig = stack.enter_context(stored_study(journal, trusted=True)).rig
            seed = journal.header.seed
        say(ready=True)
        if orders.readline():
            # The lock waits for a worker that has outlived its watchdog.
            with own_journal(folder), rig.serve(seed) as addresses, rig.open(addresses, seed):
                pass
            say(closed=True)


if __name__ == "__main__":
    main()
