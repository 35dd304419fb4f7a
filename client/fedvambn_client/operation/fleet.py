"""A node's connection to the SuperLink, on Flower's fleet client, which is not its public API.

A stock SuperNode runs the code that the coordinator sends, and reports errors and run times. This
one fetches no code, and sends nothing but the ClientApp's reply and heartbeats.
"""

from fedvambn_shared.flower import Message  # isort: skip (it turns Flower's telemetry off)

import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL, SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE
from flwr.proto import fleet_pb2
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedvambn_shared.deployment.connections import explain
from fedvambn_shared.deployment.inline import pack, unpack
from fedvambn_shared.privacy.messages import MAX_MESSAGE_BYTES

_HEARTBEAT_SECONDS = 4


class Disconnected(Exception):
    """Its text gives the cause. The node connects again."""


class _Client(FleetHttpClient):
    def __init__(self, address: str, trust: ssl.SSLContext, key: ec.EllipticCurvePrivateKey):
        login = NodeAuthHttpInterceptor(key, key.public_key())
        super().__init__(address, interceptors=[login], verify=trust)
        self._client.follow_redirects = False  # a site talks to its coordinator and nobody else
        self._client.headers["accept-encoding"] = "identity"
        self._client.event_hooks["response"] = [_bound]


def _bound(response: httpx.Response) -> None:
    """Runs before the body is read."""
    if "content-encoding" in response.headers:
        raise httpx.DecodingError("the answer is compressed, which this site did not ask for")
    assert isinstance(response.stream, httpx.SyncByteStream)
    response.stream = _Bounded(response.stream)


class _Bounded(httpx.SyncByteStream):
    def __init__(self, stream: httpx.SyncByteStream) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES + 2**16:
                raise httpx.DecodingError(f"the answer is over {MAX_MESSAGE_BYTES:,} bytes long")
            yield chunk

    def close(self) -> None:
        self._stream.close()


class Connection:
    def __init__(self, client: FleetHttpClient, node: int) -> None:
        self._client, self._node = client, Node(node_id=node)
        self.node = node

    def receive(self) -> Message | None:
        pulled = self._client.PullMessages(fleet_pb2.PullMessagesRequest(node=self._node))
        return unpack(pulled.messages_list[0]) if pulled.messages_list else None

    def send(self, reply: Message) -> None:
        packed, tree = pack(reply)
        self._client.PushMessages(
            fleet_pb2.PushMessagesRequest(
                node=self._node, messages_list=[packed], message_object_trees=[tree]
            )
        )

    def beat(self, until: threading.Event) -> None:
        request = SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        while not until.wait(_HEARTBEAT_SECONDS):
            with suppress(httpx.HTTPError, ValueError, RuntimeError):  # the main loop reports it
                self._client.SendNodeHeartbeat(request)


@contextmanager
def connect(
    address: str, trust: ssl.SSLContext, key: ec.EllipticCurvePrivateKey, last_node: int | None
) -> Iterator[Connection]:
    """Raises Disconnected. Each new connection makes the coordinator repeat what is unanswered."""
    closed = threading.Event()
    try:
        with _Client(address, trust, key) as client:
            if last_node is not None:
                # After a crash the link would hold the node for online, and refuse it, for 20 s.
                with suppress(httpx.HTTPStatusError):
                    client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=last_node))
            activation = fleet_pb2.ActivateNodeRequest(
                public_key=public_key_to_bytes(key.public_key()),
                heartbeat_interval=HEARTBEAT_MIN_INTERVAL,
            )
            connection = Connection(client, client.ActivateNode(activation).node_id)
            threading.Thread(target=connection.beat, args=[closed], daemon=True).start()
            yield connection
    except httpx.HTTPStatusError as error:
        raise Disconnected(_refusal(error.response, address)) from error
    except httpx.HTTPError as error:
        to_trust = "Check `ca` in site.toml against the coordinator's card."
        raise Disconnected(explain(error, address, to_trust)) from error
    except ValueError as error:
        raise Disconnected(f"{address} does not answer as a Flower SuperLink does.") from error
    finally:
        closed.set()


def _refusal(response: httpx.Response, address: str) -> str:
    if response.status_code == httpx.codes.UNAUTHORIZED:
        with suppress(KeyError, ValueError):
            date = response.headers.get_list("date")[:1] or [""]
            ahead = time.time() - parsedate_to_datetime(date[0]).timestamp()
            if not -TIMESTAMP_TOLERANCE < ahead < SYSTEM_TIME_TOLERANCE:
                return (
                    f"This machine's clock is {abs(ahead):.0f} s "
                    f"{'ahead of' if ahead > 0 else 'behind'} the coordinator's, which therefore "
                    "refuses its login. Set both clocks by NTP."
                )
        return "The coordinator no longer knows this connection; it has probably restarted."
    if response.status_code == httpx.codes.PRECONDITION_FAILED:
        return (
            "The coordinator refuses this site's key. Either the site is not enrolled (send the "
            "coordinator site.card), or a copy of it was connected within the last 20 s."
        )
    return f"{address} answers with HTTP status {response.status_code}."
