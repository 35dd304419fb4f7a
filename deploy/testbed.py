"""Separate processes on loopback, for `make federation`, the fault tests and the benchmark."""

import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import pandas as pd

from fedvambn import coordinator, site
from fedvambn_server.operation.processes import free_port
from fedvambn_shared.study import Study

FEDVAMBN = (sys.executable, "-m", "fedvambn")
PATIENCE = 600  # seconds; only a fault ever uses them up


def wait_for(condition: Callable[[], object], what: Callable[[], str] | str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(what if isinstance(what, str) else what())
        time.sleep(0.05)


class Process:
    """A command whose output is collected in `log`."""

    def __init__(self, command: Sequence[object], folder: Path) -> None:
        self.popen = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log = ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self.popen.stdout is not None
        with self.popen.stdout as output:
            for line in output:
                self.log += line

    def await_log(self, text: str) -> None:
        wait_for(lambda: text in self.log or not self._reader.is_alive(), lambda: self.log)
        if text not in self.log:
            raise RuntimeError(f"It ended without saying {text!r}:\n{self.log}")

    def wait(self) -> int:
        wait_for(lambda: self.popen.poll() is not None, lambda: self.log)
        self._reader.join()
        return self.popen.returncode

    def succeed(self) -> str:
        if self.wait():
            raise RuntimeError(f"{self.popen.args!r} failed:\n{self.log}")
        return self.log

    def kill(self) -> None:
        self.popen.kill()
        self.wait()


class Processes:
    """Starts commands in a folder, and stops those that are left."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: list[Process] = []

    def start(self, *arguments: object, program: Sequence[object] = FEDVAMBN) -> Process:
        self.started.append(Process([*program, *arguments], self.folder))
        return self.started[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.started:
            process.popen.terminate()
        for process in self.started:
            process.wait()


class Relay:
    """A site's line to the coordinator, which counts its bytes, TLS included, and can be cut."""

    def __init__(self, target_port: int) -> None:
        self._target = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.carried = {"up": 0, "down": 0}
        self.cut_at: float = float("inf")  # the line is dead once this many bytes have gone up
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                threading.Thread(target=self._join, args=[near], daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            for end in near, far:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._carry, args=[far, near, "down"], daemon=True).start()
            self._carry(near, far, "up")

    def _carry(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        with suppress(OSError):
            while (chunk := source.recv(2**16)) and self.carried["up"] < self.cut_at:
                if direction == "up":
                    chunk = chunk[: int(min(self.cut_at - self.carried["up"], len(chunk)))]
                self.carried[direction] += len(chunk)
                sink.sendall(chunk)
        for end in source, sink:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Testbed(Processes):
    """A coordinator in `hub`, and sites that it enrolled and that confirmed each other."""

    __test__ = False

    def __init__(self, folder: Path, tables: Mapping[str, pd.DataFrame], cap: float = 20) -> None:
        super().__init__(folder)
        self.hub, self.port = folder / "hub", free_port()
        self.address = f"https://127.0.0.1:{self.port}"
        catalogue = f"https://127.0.0.1:{free_port()}"
        coordinator.init(self.hub, name="Hub", address=self.address, catalogue=catalogue)
        self.sites = {label: folder / label for label in tables}
        self.relays = {label: Relay(self.port) for label in tables}
        for label, table in tables.items():
            data = folder / f"{label}.csv"
            table.to_csv(data, index=False)
            card = self.hub / "coordinator.card"
            site.init(
                folder / label, name=label, cohort="all", cap=cap, data=data, coordinator=card
            )
            settings = folder / label / "site.toml"
            relayed = f"https://127.0.0.1:{self.relays[label].port}"
            settings.write_text(settings.read_text().replace(self.address, relayed))
        cards = [path / "site.card" for path in self.sites.values()]
        coordinator.enrol(self.hub, *cards)
        for path in self.sites.values():
            site.confirm(path, *cards)

    def propose(self, study: Study, epsilon: float) -> Path:
        return coordinator.propose(self.hub, study, epsilon=epsilon).proposal

    def approve(self, plan: Path, *labels: str) -> None:
        for label in labels or self.sites:
            site.approve(site.review(self.sites[label], plan))

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        for relay in self.relays.values():
            relay.close()
