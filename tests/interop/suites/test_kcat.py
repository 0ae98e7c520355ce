"""kcat, which brings the older librdkafka that the distribution ships."""

import json
import subprocess
from typing import Any

import pytest
import stored
from brokers import PATIENCE_SECONDS, Broker, wait_until

pytestmark = pytest.mark.kcat

SENT = [(f"key {number}", f"value {number} " + "v" * 400) for number in range(200)]


def kcat(broker: Broker, *arguments: str, lines: str = "") -> str:
    command = ["kcat", "-b", broker.address, *arguments]
    return subprocess.check_output(command, input=lines, text=True, timeout=PATIENCE_SECONDS)


def produce(broker: Broker, topic: str, *arguments: str) -> None:
    """Sends SENT to a topic, which asking for it creates."""
    kcat(broker, "-L", "-t", topic, "-X", "allow.auto.create.topics=true")
    wait_until(f"{topic} is served", lambda: stored.batches(broker, topic, 0) is not None)
    lines = "".join(f"{key}:{value}\n" for key, value in SENT)
    kcat(broker, "-P", "-t", topic, "-K:", "-H", "from=kcat", *arguments, lines=lines)


def consume(broker: Broker, topic: str, start: str, count: int) -> list[Any]:
    output = kcat(broker, "-C", "-t", topic, "-p0", "-J", "-o", start, "-c", str(count))
    return [json.loads(line) for line in output.splitlines()]


def assert_holds_what_was_sent(broker: Broker, topic: str) -> None:
    read = consume(broker, topic, "beginning", len(SENT))
    assert [(record["key"], record["payload"]) for record in read] == SENT
    assert all(record["headers"] == ["from", "kcat"] for record in read)
    assert kcat(broker, "-Q", "-t", f"{topic}:0:-1").split()[-1] == str(len(SENT))


@pytest.mark.parametrize("codec", stored.CODECS)
def test_records_come_back_as_they_were_sent(broker: Broker, topic: str, codec: str) -> None:
    produce(broker, topic, "-X", f"compression.codec={codec}", "-X", "enable.idempotence=true")
    assert_holds_what_was_sent(broker, topic)
    assert stored.codecs(broker, topic, 0) == {codec}
    assert all(batch.producer_id >= 0 for batch in stored.batches(broker, topic, 0) or [])


@pytest.mark.parametrize("acks", ["0", "1", "all"])
def test_every_acknowledgement_level_stores_every_record(
    broker: Broker, topic: str, acks: str
) -> None:
    produce(broker, topic, "-X", f"acks={acks}")
    assert_holds_what_was_sent(broker, topic)


def test_reading_starts_at_a_time_or_before_the_end(broker: Broker, topic: str) -> None:
    produce(broker, topic)
    produce(broker, topic)
    (second,) = consume(broker, topic, f"-{len(SENT)}", 1)
    assert second["offset"] == len(SENT)
    assert consume(broker, topic, f"s@{second['ts']}", 1) == [second]


def test_the_cluster_is_listed(broker: Broker, topic: str) -> None:
    produce(broker, topic)
    listing = json.loads(kcat(broker, "-L", "-J"))
    assert listing["brokers"] == [{"id": 1, "name": broker.address}]
    partition = {"partition": 0, "leader": 1, "replicas": [{"id": 1}], "isrs": [{"id": 1}]}
    assert {"topic": topic, "partitions": [partition]} in listing["topics"]
