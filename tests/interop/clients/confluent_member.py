"""A member of a group, on librdkafka. See ../suites/test_groups.py."""

import select
import sys
from typing import Any

from confluent_kafka import Consumer


def main(protocol: str, address: str, name: str) -> None:
    settings: dict[str, Any] = {"group.protocol": protocol, "auto.commit.interval.ms": 100}
    if protocol == "classic":
        settings |= {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
    settings |= {"bootstrap.servers": address, "group.id": name, "auto.offset.reset": "earliest"}
    consumer = Consumer(settings | {"enable.auto.offset.store": False})
    consumer.subscribe([name])
    while not select.select([sys.stdin], [], [], 0)[0]:
        message = consumer.poll(0.1)
        if message and not message.error():
            print(message.partition(), message.offset(), flush=True)
            consumer.store_offsets(message)
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
