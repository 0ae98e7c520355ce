"""The adapter for confluent-kafka, and so for a current librdkafka. See ../suites/adapters.py."""

import json
import sys
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

TIMEOUT_SECONDS = 60


class Adapter:
    def __init__(self, address: str) -> None:
        self.connection: dict[str, Any] = {"bootstrap.servers": address}
        self.admin = AdminClient(self.connection)
        self.outcomes: list[KafkaError | int | None] = []

    def open(self, codec: str, acks: int, idempotent: bool) -> None:
        settings = {"compression.codec": codec, "acks": acks, "enable.idempotence": idempotent}
        self.producer = Producer(self.connection | settings)

    def send(self, topic: str, records: list[dict[str, Any]]) -> None:
        for record in records:
            self.producer.produce(
                topic,
                key=record["key"],
                value=record["value"],
                partition=record["partition"],
                timestamp=record["timestamp"],
                headers=[(name, value) for name, value in record["headers"]],
                on_delivery=partial(self._delivered, len(self.outcomes)),
            )
            self.outcomes.append(None)

    def _delivered(self, number: int, error: KafkaError | None, message: Message) -> None:
        self.outcomes[number] = error or message.offset()

    def flush(self) -> list[Any]:
        self.producer.flush()
        outcomes, self.outcomes = self.outcomes, []
        for outcome in outcomes:
            if isinstance(outcome, KafkaError):
                raise KafkaException(outcome)
        return outcomes

    def close(self) -> None:
        del self.producer

    def consume(self, topic: str, partition: int, offset: int, count: int) -> list[dict[str, Any]]:
        # The library insists on a group's name, though assigned partitions need none.
        settings = {"group.id": "unused", "enable.auto.commit": False, "check.crcs": True}
        consumer = Consumer(self.connection | settings | {"fetch.wait.max.ms": 20})
        try:
            consumer.assign([TopicPartition(topic, partition, offset)])
            return [describe(message) for message in consumer.consume(count, TIMEOUT_SECONDS)]
        finally:
            consumer.close()

    def offset_at(self, topic: str, partition: int, timestamp: int) -> Any:
        ends = {-2: OffsetSpec.earliest(), -1: OffsetSpec.latest()}
        spec = ends.get(timestamp) or OffsetSpec.for_timestamp(timestamp)
        return only(self.admin.list_offsets({TopicPartition(topic, partition): spec})).offset

    def brokers(self) -> list[int]:
        return [node.id for node in self.admin.describe_cluster().result().nodes]

    def topics(self) -> dict[str, int]:
        listed = self.admin.list_topics(timeout=TIMEOUT_SECONDS).topics
        return {name: len(topic.partitions) for name, topic in listed.items()}

    def create_topic(self, topic: str, count: int, settings: dict[str, str]) -> None:
        only(self.admin.create_topics([NewTopic(topic, count, config=settings)]))

    def grow_topic(self, topic: str, count: int) -> None:
        only(self.admin.create_partitions([NewPartitions(topic, count)]))

    def delete_topic(self, topic: str) -> None:
        only(self.admin.delete_topics([topic]))

    def settings(self, topic: str) -> dict[str, str]:
        entries = only(self.admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]))
        return {name: entry.value for name, entry in entries.items()}

    def set_settings(self, topic: str, settings: dict[str, str]) -> None:
        changes = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in settings.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=changes)
        only(self.admin.incremental_alter_configs([resource]))

    def delete_records(self, topic: str, partition: int, offset: int) -> None:
        only(self.admin.delete_records([TopicPartition(topic, partition, offset)]))


def only(futures: dict[Any, Any]) -> Any:
    (future,) = futures.values()
    return future.result()


def describe(message: Message) -> dict[str, Any]:
    if message.error():
        raise KafkaException(message.error())
    return {
        "partition": message.partition(),
        "offset": message.offset(),
        "timestamp": message.timestamp()[1],
        "key": message.key(),
        "value": message.value(),
        "headers": message.headers() or [],
    }


def main() -> None:
    adapter = Adapter(sys.argv[1])
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = {"result": getattr(adapter, request.pop("op"))(**request)}
        except KafkaException as error:
            reply = {"error": str(error)}
        print(json.dumps(reply, default=bytes.decode), flush=True)


if __name__ == "__main__":
    main()
