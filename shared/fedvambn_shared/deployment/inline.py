"""Messages as the SuperLink carries them. Flower's wire format is not its public API."""

from fedvambn_shared.flower import Message  # isort: skip (it turns Flower's telemetry off)

from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import message_pb2

_PLAIN = {"sint64", "uint64", "string", "bytes"}  # a version, a refusal or signature, a body


def pack(message: Message) -> tuple[message_pb2.Message, message_pb2.ObjectTree]:
    """With its content inside. Flower's own clients upload the content afterwards, in three parts.

    In one call a message arrives whole or not at all, and a round takes a fifth of the calls.
    """
    packed = message_to_proto(message)
    packed.metadata.message_id = message.metadata.message_id or message.object_id
    return packed, message_pb2.ObjectTree(object_id=packed.metadata.message_id)


def unpack(packed: message_pb2.Message) -> Message | None:
    """None for what is not a message of ours. It comes here before its signature is checked."""
    # Flower's decoder fails on an empty value, and builds objects for any number of records.
    records = packed.content.items
    if len(records) != 1 or not 1 <= len(fields := records[0].config_record.items) <= 3:
        return None
    if any(field.value.WhichOneof("value") not in _PLAIN for field in fields):
        return None
    try:
        return message_from_proto(packed)
    except (ValueError, TypeError):
        return None
