"""What the long-running commands share."""

import logging
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from fedvambn.cli.output import tell


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # the log's disk may be the one that is full
            tell(record.getMessage(), time.strftime("%Y-%m-%d %H:%M:%S"))


def log_to_terminal() -> None:
    for package in ("fedvambn_client", "fedvambn_server"):
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).addHandler(_Log())


@contextmanager
def until_stopped() -> Iterator[None]:
    """For a service, being stopped is success."""
    log_to_terminal()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with suppress(KeyboardInterrupt):
        yield


def local_time(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}"
