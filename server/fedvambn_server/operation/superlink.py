"""A Flower SuperLink on loopback behind its proxy, through clients outside Flower's public API.

The link keeps its state in memory, and is simply replaced if it fails. It runs no app: this process
takes the run's one task itself, as Flower's executor would.
"""

from fedvambn_shared.flower import QUIET, Message  # isort: skip (it turns Flower's telemetry off)

import io
import secrets
import sys
import threading
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import httpx
from flwr.proto import control_pb2, runtime_pb2
from flwr.proto.fab_pb2 import Fab
from flwr.supercore.constant import NodeStatus, TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.interceptors.http import (
    RuntimeTokenHttpInterceptor,
    SuperExecAuthHttpInterceptor,
)
from flwr.supercore.protobuf.client import ProtobufClient, ProtobufClientInterceptor
from flwr.supercore.runtime import RuntimeHttpClient

from fedvambn_server.operation.caddy import proxy
from fedvambn_server.operation.certificates import Authority
from fedvambn_server.operation.folder import CoordinatorFolder
from fedvambn_server.operation.processes import Server, free_port, started
from fedvambn_shared.deployment.cards import SiteCard, trust
from fedvambn_shared.deployment.documents import PRIVATE, scratch_folder, write_file
from fedvambn_shared.deployment.inline import pack, unpack

_Client = TypeVar("_Client", bound=ProtobufClient)

# A run needs an app bundle. This one holds no code, and no site ever fetches it.
_MANIFEST = """
[project]
name = "fedvambn"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedvambn"
components = { serverapp = "installed:app", clientapp = "installed:app" }
"""
_SUPERLINK = "from flwr.superlink.cli import flower_superlink; flower_superlink()"


@dataclass(frozen=True)
class SuperLink:
    """Its calls raise httpx.HTTPError when the link has failed."""

    servers: tuple[Server, ...]
    run: int
    nodes: Mapping[str, int]  # by the site's identity
    _control: ControlHttpClient
    _runtime: RuntimeHttpClient

    def online(self) -> dict[int, str]:
        """The connected nodes, each with the time at which it last connected."""
        listed = self._control.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        return {n.node_id: n.last_activated_at for n in listed if n.status == NodeStatus.ONLINE}

    def push(self, *messages: Message) -> None:
        packed, trees = zip(*map(pack, messages), strict=True)
        self._runtime.PushMessages(
            runtime_pb2.PushAppMessagesRequest(messages_list=packed, message_object_trees=trees)
        )

    def pull(self, message_ids: Collection[str]) -> list[Message]:
        request = runtime_pb2.PullAppMessagesRequest(message_ids=message_ids)
        pulled = map(unpack, self._runtime.PullMessages(request).messages_list)
        return [message for message in pulled if message is not None]


@contextmanager
def superlink(folder: CoordinatorFolder, sites: Sequence[SiteCard]) -> Iterator[SuperLink]:
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(folder.path / "running" / "link"))
        port, authority, secret = free_port(), Authority.create(), secrets.token_bytes(32)
        link = stack.enter_context(_start(folder, scratch, port, authority, secret))

        def client(kind: type[_Client], *interceptors: ProtobufClientInterceptor) -> _Client:
            context = trust(authority.pem)
            made = kind(f"https://127.0.0.1:{port}", interceptors=interceptors, verify=context)
            made.close()
            # Never through a proxy from the environment, nor on a connection that the link, which
            # hangs up after 5 s, may be closing.
            limits = httpx.Limits(keepalive_expiry=2)
            made._client = httpx.Client(verify=context, timeout=60, limits=limits, trust_env=False)
            stack.callback(made.close)
            return made

        control = client(ControlHttpClient)
        nodes = {
            site.identity: control.RegisterNode(
                control_pb2.RegisterNodeRequest(public_key=site.node_key_pem)
            ).node_id
            for site in sites
        }
        run = control.StartRun(control_pb2.StartRunRequest(fab=Fab(content=_bundle()))).run_id
        executor = SuperExecAuthHttpInterceptor(
            master_secret=secret, protected_methods=["/flwr.proto.Runtime/AcquireTask"]
        )
        task = client(RuntimeHttpClient, executor).AcquireTask(
            runtime_pb2.AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])
        )
        runtime = client(RuntimeHttpClient, RuntimeTokenHttpInterceptor(token=task.token))
        runtime.PullTaskInput(runtime_pb2.PullTaskInputRequest())
        closed = threading.Event()
        threading.Thread(target=_beat, args=[runtime, closed], daemon=True).start()
        stack.callback(closed.set)
        # Only now, so that no site is told that it is not enrolled.
        shield = stack.enter_context(proxy(folder, scratch, f"127.0.0.1:{port}", "link-ca.pem"))
        yield SuperLink((link, shield), run, nodes, control, runtime)


@contextmanager
def _start(
    folder: CoordinatorFolder, scratch: Path, port: int, authority: Authority, secret: bytes
) -> Iterator[Server]:
    authority.issue("127.0.0.1", scratch / "link")
    write_file(scratch / "link-ca.pem", authority.pem.encode())
    write_file(scratch / "executor.secret", secret, PRIVATE)
    command = [
        *(sys.executable, "-c", _SUPERLINK, "--host", "127.0.0.1", "--port", str(port)),
        *("--ssl-certfile", "link.pem", "--ssl-keyfile", "link.key"),
        *("--ssl-ca-certfile", "link-ca.pem", "--enable-supernode-auth"),
        *("--isolation", "process", "--superexec-auth-secret-file", "executor.secret"),
        "--disable-runtime-dependency-installation",
    ]
    environment = {**QUIET, "FLWR_HOME": str(scratch.absolute()), "FLWR_LOG_LEVEL": "WARNING"}
    log = folder.path / "logs" / "superlink.log"
    with started("SuperLink", command, environment, ("127.0.0.1", port), scratch, log) as server:
        yield server


def _bundle() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("pyproject.toml", _MANIFEST)
    return buffer.getvalue()


def _beat(runtime: RuntimeHttpClient, until: threading.Event) -> None:
    """The link ends a task that is silent for a minute, and estimating can take longer."""
    while not until.wait(10):
        with suppress(httpx.HTTPError, RuntimeError):  # the next call of the run will notice
            runtime.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest())
