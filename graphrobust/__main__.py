"""The process of the `graphrobust` command: its start, its standard output and its end."""

import gc
import os
import sys
from contextlib import suppress

from graphrobust.support.exits import skip_last_collection

_OBJECTS_BETWEEN_COLLECTIONS = 5000  # at Python's 700, collecting is a sixth of importing torch


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    skip_last_collection()
    _reserve_standard_output()
    try:
        from graphrobust.cli.app import app

        app(prog_name="graphrobust")
    except KeyboardInterrupt:  # during start-up, before a command has taken over
        raise SystemExit(130) from None
    except SystemExit as ending:
        if ending.code:
            _keep_status(ending.code)
        raise


def _reserve_standard_output() -> None:
    """Records get a descriptor of their own, so that nothing written to number 1 is among them."""
    with suppress(OSError, AttributeError):  # one of the streams is closed
        # A pipe on Windows is in cp1252, which has no φ.
        own = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
        os.dup2(2, 1)
        sys.stdout = own


def _keep_status(status: object) -> None:
    """A handler that a user's code left for the exit must not turn a failure into a success."""
    hard_exit = os._exit
    os._exit = lambda _: hard_exit(status if isinstance(status, int) else 1)  # type: ignore[assignment]


if __name__ == "__main__":
    main()
