"""The same scenarios for every client library."""

import signal
import time
from collections.abc import Iterator

import pytest
import stored
from adapters import COMMANDS, Client, ClientError, Record, connected
from brokers import Broker, wait_until

PARTITIONS = 3
EARLIEST, LATEST = -2, -1
# Recent, so that retention leaves the records alone.
BASE_MS = int(time.time() * 1000) - 600_000


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in COMMANDS],
)
def client(request: pytest.FixtureRequest, broker: Broker) -> Iterator[Client]:
    with connected(request.param, broker) as client:
        yield client


def records(offsets: range) -> list[Record]:
    """Records for those offsets of every partition, 10 ms apart and easy to compress."""
    return [
        Record(
            partition=partition,
            offset=offset,
            timestamp=BASE_MS + 10 * offset,
            key=None if offset % 7 == 3 else f"key {partition} {offset} " + "k" * 200,
            value=None if offset % 7 == 5 else f"värde {partition} {offset} " + "v" * 400,
            headers=[["n", str(offset)], ["n", "again"]][: offset % 3],
        )
        for offset in offsets
        for partition in range(PARTITIONS)
    ]


def create(
    client: Client, broker: Broker, topic: str, settings: dict[str, str] | None = None
) -> None:
    client("create_topic", topic=topic, count=PARTITIONS, settings=settings or {})
    await_leaders(broker, topic)


def await_leaders(broker: Broker, topic: str) -> None:
    wait_until(
        f"{topic} is served",
        lambda: all(stored.batches(broker, topic, one) is not None for one in range(PARTITIONS)),
    )


def produce(
    client: Client, topic: str, sent: list[Record], codec: str = "none", acks: int = -1
) -> list[int]:
    client("open", codec=codec, acks=acks, idempotent=acks == -1)
    try:
        client("send", topic=topic, records=sent)
        offsets: list[int] = client("flush")
        return offsets
    finally:
        client("close")


def assert_holds(client: Client, topic: str, sent: list[Record]) -> None:
    """The topic has exactly these records, from the first of them to its end."""
    for partition in range(PARTITIONS):
        expected = [record for record in sent if record["partition"] == partition]
        place = {"topic": topic, "partition": partition}
        start, count = expected[0]["offset"], len(expected)
        assert client("consume", **place, offset=start, count=count) == expected
        assert client("offset_at", **place, timestamp=LATEST) == start + count


@pytest.mark.parametrize("codec", stored.CODECS)
def test_records_come_back_as_they_were_sent(
    client: Client, broker: Broker, topic: str, codec: str
) -> None:
    create(client, broker, topic)
    sent = records(range(300))
    assert produce(client, topic, sent, codec) == [record["offset"] for record in sent]
    assert_holds(client, topic, sent)
    assert stored.codecs(broker, topic, 0) == {codec}


@pytest.mark.parametrize("acks", [0, 1])
def test_weaker_acknowledgements_store_every_record(
    client: Client, broker: Broker, topic: str, acks: int
) -> None:
    create(client, broker, topic)
    sent = records(range(100))
    produce(client, topic, sent, acks=acks)
    assert_holds(client, topic, sent)


@pytest.mark.thorough
@pytest.mark.parametrize("codec", stored.CODECS[1:])
def test_the_client_reads_what_the_broker_compressed(
    client: Client, broker: Broker, topic: str, codec: str
) -> None:
    create(client, broker, topic, {"compression.type": codec})
    sent = records(range(300))
    produce(client, topic, sent)
    assert_holds(client, topic, sent)
    assert stored.codecs(broker, topic, 0) == {codec}


def test_offsets_are_found_by_time(client: Client, broker: Broker, topic: str) -> None:
    create(client, broker, topic)
    produce(client, topic, records(range(100)), "gzip")
    times = [EARLIEST, BASE_MS - 5, BASE_MS + 420, BASE_MS + 421, BASE_MS + 990, LATEST]
    found = [client("offset_at", topic=topic, partition=1, timestamp=time) for time in times]
    assert found == [0, 0, 42, 43, 99, 100]


def test_the_log_stamps_records_when_the_topic_says_so(
    client: Client, broker: Broker, topic: str
) -> None:
    create(client, broker, topic, {"message.timestamp.type": "LogAppendTime"})
    produce(client, topic, records(range(10)), "gzip")
    read = client("consume", topic=topic, partition=0, offset=0, count=10)
    assert [record["timestamp"] > BASE_MS + 500_000 for record in read] == [True] * 10


def test_a_record_above_the_limit_is_refused(client: Client, broker: Broker, topic: str) -> None:
    create(client, broker, topic, {"max.message.bytes": "100"})
    with pytest.raises(ClientError, match=r"(?i)too.?large"):
        produce(client, topic, records(range(1))[:1])
    assert stored.batches(broker, topic, 0) == []


def test_topics_are_administered(client: Client, broker: Broker, topic: str) -> None:
    assert client("brokers") == [1]
    create(client, broker, topic, {"retention.ms": "7000000"})
    with pytest.raises(ClientError, match=r"(?i)exists"):
        create(client, broker, topic)

    client("set_settings", topic=topic, settings={"segment.ms": "8000000"})
    wait_until("it is set", lambda: client("settings", topic=topic)["segment.ms"] == "8000000")
    settings = client("settings", topic=topic)
    assert (settings["retention.ms"], settings["cleanup.policy"]) == ("7000000", "delete")

    produce(client, topic, records(range(20)))
    for partition in range(PARTITIONS):
        client("delete_records", topic=topic, partition=partition, offset=12)
    assert client("offset_at", topic=topic, partition=0, timestamp=EARLIEST) == 12
    assert_holds(client, topic, records(range(12, 20)))

    client("grow_topic", topic=topic, count=5)
    wait_until("the topic has grown", lambda: client("topics")[topic] == 5)
    client("delete_topic", topic=topic)
    wait_until("the topic is gone", lambda: topic not in client("topics"))


@pytest.mark.parametrize(
    "how",
    [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.thorough)],
    ids=lambda how: how.name,
)
def test_an_idempotent_producer_outlives_a_restart(
    client: Client, broker: Broker, topic: str, how: signal.Signals
) -> None:
    create(client, broker, topic)
    before, after = records(range(200)), records(range(200, 400))
    client("open", codec="none", acks=-1, idempotent=True)
    client("send", topic=topic, records=before)
    client("flush")
    last = (stored.batches(broker, topic, 0) or [])[-1]
    assert last.producer_id >= 0

    broker.stop(how)
    broker.start()
    await_leaders(broker, topic)
    assert stored.send_again(broker, topic, 0, last) == (0, last.base_offset)

    client("send", topic=topic, records=after)
    assert client("flush") == [record["offset"] for record in after]
    client("close")
    assert_holds(client, topic, before + after)
    producers = {batch.producer_id for batch in stored.batches(broker, topic, 0) or []}
    assert producers == {last.producer_id}


def test_a_compacted_topic_is_read_past_what_has_gone(
    client: Client, broker: Broker, topic: str
) -> None:
    create(client, broker, topic, {"cleanup.policy": "compact", "max.compaction.lag.ms": "1"})
    sent = [one for one in records(range(40)) if one["partition"] == 0]
    for one in sent:
        one["key"] = "kept" if one["offset"] == 2 else str(one["offset"] % 3)
    # Without idempotence no batch is remembered, so whole ones go.
    for first in range(0, len(sent), 8):
        produce(client, topic, sent[first : first + 8], "lz4", acks=1)
    kept = [sent[2], *sent[-3:]]
    wait_until(
        "only the last of each key is left",
        lambda: client("consume", topic=topic, partition=0, offset=0, count=len(kept)) == kept,
    )
    assert client("consume", topic=topic, partition=0, offset=20, count=3) == kept[1:]
