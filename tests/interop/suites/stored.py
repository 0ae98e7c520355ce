"""Looks at a partition's batches as they are stored, which clients hide."""

import socket
import struct
from dataclasses import dataclass

from brokers import PATIENCE_SECONDS, Broker

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
PRODUCE, FETCH = 0, 1


@dataclass
class Batch:
    base_offset: int
    codec: str
    producer_id: int
    raw: bytes


def batches(broker: Broker, topic: str, partition: int) -> list[Batch] | None:
    """All of a small partition's batches, or None while the broker answers with an error."""
    room = 50 << 20
    # Fetch v10: a consumer that does not wait and has no session, from offset 0.
    request = struct.pack(">iiiibii", -1, 0, 0, room, 0, 0, -1) + _one_topic(topic)
    request += struct.pack(">iiqqii", partition, -1, 0, -1, room, 0)
    reply = _call(broker, FETCH, 10, request)[10 + len(_one_topic(topic)) :]
    layout = struct.Struct(">ihqqqii")
    if layout.unpack_from(reply)[1] != 0:
        return None
    records, found = reply[layout.size :], []
    while records:
        base_offset, length, attributes, producer_id = struct.unpack_from(">qi9xh20xq", records)
        found.append(
            Batch(base_offset, CODECS[attributes & 7], producer_id, records[: 12 + length])
        )
        records = records[12 + length :]
    return found


def codecs(broker: Broker, topic: str, partition: int) -> set[str]:
    return {batch.codec for batch in batches(broker, topic, partition) or []}


def send_again(broker: Broker, topic: str, partition: int, batch: Batch) -> tuple[int, int]:
    """Repeats a batch as a producer does that lost the reply. Returns the error and the offset."""
    sent = bytes(8) + batch.raw[8:]
    # Produce v7: no transactional id, acks=all.
    request = struct.pack(">hhi", -1, -1, 30_000) + _one_topic(topic)
    request += struct.pack(">ii", partition, len(sent)) + sent
    reply = _call(broker, PRODUCE, 7, request)
    _, error, offset = struct.unpack_from(">ihq", reply, len(_one_topic(topic)))
    return error, offset


def _one_topic(topic: str) -> bytes:
    """The start of a list of one topic with one partition."""
    return struct.pack(f">ih{len(topic)}si", 1, len(topic), topic.encode(), 1)


def _call(broker: Broker, key: int, version: int, body: bytes) -> bytes:
    payload = struct.pack(">hhih", key, version, 1, -1) + body
    with (
        socket.create_connection(("127.0.0.1", broker.port), PATIENCE_SECONDS) as connection,
        connection.makefile("rb") as replies,
    ):
        connection.sendall(struct.pack(">i", len(payload)) + payload)
        (size,) = struct.unpack(">i", replies.read(4))
        return replies.read(size)[4:]
