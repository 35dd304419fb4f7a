"""Servers that the coordinator starts, and that never outlive it."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedvambn_server.operation import keeper
from fedvambn_shared.errors import FedvambnError

_SECONDS_TO_START = 120
_LOG_BYTES = 10_000_000


@dataclass(frozen=True)
class Server:
    name: str
    pid: int
    keeper: "subprocess.Popen[bytes]"

    @property
    def alive(self) -> bool:
        return self.keeper.poll() is None


@contextmanager
def started(
    name: str,
    command: Sequence[str],
    environment: Mapping[str, str],
    at: tuple[str, int],
    folder: Path,
    log: Path,
) -> Iterator[Server]:
    """Runs the command in `folder`, and yields once it listens `at` a host and port."""
    _check_free(name, *at)
    log.parent.mkdir(exist_ok=True)
    if log.exists() and log.stat().st_size > _LOG_BYTES:
        log.replace(log.with_suffix(".old"))
    with (
        log.open("ab") as output,
        subprocess.Popen(  # leaving this block closes the keeper's input and waits for it
            [sys.executable, "-I", "-S", keeper.__file__, *command],
            cwd=folder,
            env={**os.environ, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,  # Ctrl-C is for the coordinator, which then stops them
        ) as process,
    ):
        assert process.stdout is not None
        server = Server(name, int(process.stdout.readline() or 0), process)
        deadline = time.monotonic() + _SECONDS_TO_START
        while not _listening(*at):
            if not server.alive or time.monotonic() > deadline:
                last = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise FedvambnError(f"The {name} did not start. Its log, {log}, ends: {last[:400]}")
            time.sleep(0.05)
        yield server


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _check_free(name: str, host: str, port: int) -> None:
    """Caddy would share a port with another Caddy without a word."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for attempts_left in reversed(range(30)):  # the server of a killed run may still be ending
        try:
            socket.create_server((host, port), family=family).close()
            return
        except OSError as error:
            if not attempts_left:
                raise FedvambnError(
                    f"The {name} cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
                    "Stop what uses the port, or set `listen`, `port` or `catalogue_port` in "
                    "coordinator.toml."
                ) from error
            time.sleep(0.1)


def _listening(host: str, port: int) -> bool:
    local = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    try:
        socket.create_connection((local, port), timeout=5).close()
    except OSError:
        return False
    return True
