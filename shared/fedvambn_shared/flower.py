"""Flower's public classes with its telemetry off, and our messages in its envelopes.

Import this before anything else of Flower, which reads these switches as it is imported.
"""

import hashlib
import json
import os
import secrets
import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
os.environ.update(QUIET)

from flwr.app import ConfigRecord, Context, Message, Metadata, RecordDict  # noqa: E402
from flwr.app.constants import DEFAULT_TTL  # noqa: E402
from flwr.app.message import make_message  # noqa: E402
from flwr.clientapp import ClientApp  # noqa: E402
from flwr.common.constant import SUPERLINK_NODE_ID  # noqa: E402
from flwr.serverapp import Grid  # noqa: E402
from flwr.supercore.run import Run  # noqa: E402

from fedvambn_shared.privacy.messages import (  # noqa: E402
    MAX_MESSAGE_BYTES,
    Action,
    Refusal,
    Refused,
)
from fedvambn_shared.privacy.plan import signed_by  # noqa: E402
from fedvambn_shared.privacy.version import PROTOCOL_VERSION  # noqa: E402

__all__ = ["QUIET", "ClientApp", "Context", "Grid", "Message", "RecordDict", "Run"]

_RECORD = "fedvambn"
REHEARSAL = "rehearsal"  # the group of a rehearsal's messages


def instruction(action: Action, body: bytes, node: int) -> Message:
    return _addressed(_content("body", body), f"query.{action}", node, run=0, group="")


def readdressed(message: Message, node: int, run: int, group: str) -> Message:
    """The same instruction under a new id."""
    return _addressed(message.content, message.metadata.message_type, node, run, group)


def _addressed(content: RecordDict, kind: str, node: int, run: int, group: str) -> Message:
    # Without metadata of our own, Flower would take the sender from process-wide state.
    metadata = Metadata(
        run_id=run,
        message_id=secrets.token_hex(32),
        src_node_id=SUPERLINK_NODE_ID,
        dst_node_id=node,
        reply_to_message_id="",
        group_id=group,
        created_at=time.time(),
        ttl=DEFAULT_TTL,
        message_type=kind,
    )
    return make_message(metadata, content)


def reply(message: Message, answer: bytes | Refusal) -> Message:
    if isinstance(answer, Refusal):
        return Message(_content("refusal", answer.name), reply_to=message)
    return Message(_content("body", answer), reply_to=message)


def body_of(message: Message) -> bytes:
    """What the other side sent. Raises Refused if that is a refusal, or cannot be read."""
    record = message.content.config_records.get(_RECORD) if message.has_content() else None
    if record is None:
        raise Refused(Refusal.MALFORMED)
    if record.get("version") != PROTOCOL_VERSION:
        raise Refused(Refusal.VERSION)
    body = record.get("body")
    if isinstance(body, bytes) and len(body) <= MAX_MESSAGE_BYTES:
        return body
    raise Refused(Refusal.__members__.get(str(record.get("refusal")), Refusal.MALFORMED))


def sign(message: Message, identity: Ed25519PrivateKey) -> None:
    """The SuperLink lets any enrolled node, and any local user, write in another's name."""
    signature = identity.sign(_statement(message)).hex()
    message.content.config_records[_RECORD]["signature"] = signature


def is_signed(message: Message, identity: str) -> bool:
    if not message.has_content() or _RECORD not in message.content.config_records:
        return False
    signature = str(message.content.config_records[_RECORD].get("signature"))
    return signed_by(identity, signature, _statement(message))


def _statement(message: Message) -> bytes:
    about, record = message.metadata, message.content.config_records[_RECORD]
    body = record.get("body")
    said = [
        *(about.message_type, about.group_id, about.reply_to_message_id),
        *(str(record.get("version")), str(record.get("refusal"))),
        hashlib.sha256(body).hexdigest() if isinstance(body, bytes) else None,
    ]
    return f"fedvambn message {json.dumps(said)}".encode()


def context_of(node: int) -> Context:
    """An empty one: what a site must remember is in its ledger, which outlives the process."""
    return Context(run_id=0, node_id=node, node_config={}, state=RecordDict(), run_config={})


def _content(key: str, value: bytes | str) -> RecordDict:
    return RecordDict({_RECORD: ConfigRecord({"version": PROTOCOL_VERSION, key: value})})
