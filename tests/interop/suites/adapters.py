"""Drives a client library through its adapter, so that each scenario is written once.

An adapter (see ../clients) takes the broker's address as its last argument. It reads one JSON
object a line, and answers each with a line of {"result": ...} or {"error": "..."}.

    op              arguments                        result
    open            codec, acks, idempotent          - (makes a producer)
    send            topic, records                   - (does not wait)
    flush                                            the offsets of all sent since the last flush
    close                                            - (closes the producer)
    consume         topic, partition, offset, count  records
    offset_at       topic, partition, timestamp      an offset; -2 and -1 ask for start and end
    brokers                                          their ids
    topics                                           partition counts by name
    create_topic    topic, count, settings           -
    grow_topic      topic, count                     -
    delete_topic    topic                            -
    settings        topic                            values by name
    set_settings    topic, settings                  -
    delete_records  topic, partition, offset         -
"""

import json
import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

from brokers import PATIENCE_SECONDS, ROOT, Broker

TOOLS = ROOT / "target/interop"
JAVA = str(ROOT / "tests/kafka/java")
COMMANDS = {
    "java": [JAVA, "Adapter"],
    "confluent_kafka": [sys.executable, str(ROOT / "tests/interop/clients/confluent.py")],
    "franz_go": [str(TOOLS / "bin/go-adapter"), "franz-go"],
    "sarama": [str(TOOLS / "bin/go-adapter"), "sarama"],
}
JAVA_ENVIRONMENT = os.environ | {"CLASSPATH": str(TOOLS / "java")}


class Record(TypedDict):
    partition: int
    offset: int
    timestamp: int
    key: str | None
    value: str | None
    headers: list[list[str]]


class ClientError(Exception):
    """The library reported an error."""


class Client:
    def __init__(self, name: str, process: subprocess.Popen[str]) -> None:
        self.name = name
        self.process = process

    def __call__(self, op: str, **arguments: object) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        print(json.dumps({"op": op} | arguments), file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0]:
            # Its late answer must not be taken for the answer to the next request.
            self.process.kill()
            raise TimeoutError(f"{self.name} did not finish {op}")
        line = self.process.stdout.readline()
        assert line, f"{self.name} ended during {op}"
        reply = json.loads(line)
        if "error" in reply:
            raise ClientError(reply["error"])
        return reply["result"]


@contextmanager
def connected(name: str, broker: Broker) -> Iterator[Client]:
    pipe, command = subprocess.PIPE, [*COMMANDS[name], broker.address]
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, encoding="utf-8", env=JAVA_ENVIRONMENT
    ) as process:
        try:
            yield Client(name, process)
        finally:
            process.kill()
