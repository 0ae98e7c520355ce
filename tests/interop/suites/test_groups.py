"""Each library's members of a group, on three nodes.

A member (see ../clients) takes the brokers' addresses and a name, which is both its group's and its
topic's. It prints "PARTITION OFFSET" for each record, commits what it has printed, and leaves the
group when its input ends.
"""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
import stored
from adapters import COMMANDS, JAVA, JAVA_ENVIRONMENT, TOOLS
from brokers import PATIENCE_SECONDS, ROOT, Broker, three_running, wait_until
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic
from test_cluster import Nodes, admin, ask, create, servers, wait_until_in_sync

CLIENTS = ROOT / "tests/interop/clients"
CONFLUENT = [sys.executable, str(CLIENTS / "confluent_member.py")]
MEMBERS = {
    "java-eager": ("java", [JAVA, "Member", "eager"]),
    "java-cooperative": ("java", [JAVA, "Member", "cooperative"]),
    "java-consumer": ("java", [JAVA, "Member", "consumer"]),
    "librdkafka-classic": ("confluent_kafka", [*CONFLUENT, "classic"]),
    "librdkafka-consumer": ("confluent_kafka", [*CONFLUENT, "consumer"]),
    "franz-go": ("franz_go", COMMANDS["franz_go"]),
    "sarama": ("sarama", COMMANDS["sarama"]),
    "kafkajs": ("kafkajs", ["node", str(TOOLS / "kafkajs/member.js")]),
}
QUICK = ["librdkafka-consumer", "franz-go"]
PARTITIONS = range(6)
SETTINGS = [
    "group.consumer.heartbeat.interval.ms=1000",
    "group.consumer.min.heartbeat.interval.ms=1000",
]


@pytest.fixture
def nodes(pytestconfig: pytest.Config) -> Iterator[Nodes]:
    if pytestconfig.getoption("--on-kafka"):
        pytest.skip("only Ottla is started on three nodes")
    with three_running(*SETTINGS, "group.consumer.session.timeout.ms=6000") as nodes:
        yield nodes


class Member:
    def __init__(self, command: list[str], output: Path) -> None:
        self.output = output
        with output.open("wb") as file:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=file, env=JAVA_ENVIRONMENT
            )

    def handled(self) -> list[tuple[int, int]]:
        lines = re.findall(r"^(\d+) (\d+)\n", self.output.read_text(), re.MULTILINE)
        return [(int(partition), int(offset)) for partition, offset in lines]

    def leave(self) -> None:
        self.process.communicate(timeout=PATIENCE_SECONDS)
        assert self.process.returncode == 0

    def kill(self) -> None:
        with self.process:
            self.process.kill()


class Group:
    """A group and its topic, whose partitions all have `rounds` records."""

    def __init__(self, nodes: Nodes, name: str, directory: Path, stack: ExitStack) -> None:
        self.nodes, self.name, self.directory, self.stack = nodes, name, directory, stack
        create(nodes, name, [[1 + (one + step) % 3 for step in range(3)] for one in PARTITIONS])
        settings = {"enable.idempotence": True, "log_level": 0}
        self.producer = Producer({"bootstrap.servers": servers(nodes)} | settings)
        self.members: list[Member] = []
        self.rounds = 0

    def join(self, kind: str) -> Member:
        command = [*MEMBERS[kind][1], servers(self.nodes), self.name]
        self.members.append(member := Member(command, self.directory / str(len(self.members))))
        self.stack.callback(member.kill)
        return member

    def write_round(self) -> None:
        for partition in PARTITIONS:
            self.producer.produce(self.name, b"record", partition=partition)
        assert self.producer.flush(PATIENCE_SECONDS) == 0
        self.rounds += 1

    def write_until(self, what: str, condition: Callable[[], bool]) -> None:
        def write() -> bool:
            self.write_round()
            time.sleep(0.1)
            return condition()

        wait_until(what, write)

    def wait_until_shared(self, *members: Member) -> None:
        """Until these members read all partitions between them, each some and none another's."""

        def is_shared() -> bool:
            latest = self.rounds - 5
            shares = [{one for one, at in it.handled() if at == latest} for it in members]
            owned = sorted(one for share in shares for one in share)
            return latest >= first and all(shares) and owned == list(PARTITIONS)

        first = self.rounds
        self.write_until(f"{len(members)} members share the topic", is_shared)

    def is_committed(self) -> bool:
        # An admin client of librdkafka's keeps asking a coordinator that has moved.
        client = admin(self.nodes)
        asked = client.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.name)])
        try:
            found = asked[self.name].result(PATIENCE_SECONDS).topic_partitions
        except KafkaException:
            return False
        return [one.offset for one in found] == [self.rounds for _ in PARTITIONS]

    def coordinator(self) -> int:
        client = admin(self.nodes)
        described = client.describe_consumer_groups([self.name])[self.name]
        return int(described.result(PATIENCE_SECONDS).coordinator.id)

    def assert_all_handled(self) -> None:
        handled = {record for member in self.members for record in member.handled()}
        assert handled == {(one, at) for one in PARTITIONS for at in range(self.rounds)}


@pytest.fixture
def group(nodes: Nodes, topic: str, tmp_path: Path) -> Iterator[Group]:
    with ExitStack() as stack:
        yield Group(nodes, topic, tmp_path, stack)


def marks(kind: str) -> list[pytest.MarkDecorator]:
    suite = getattr(pytest.mark, MEMBERS[kind][0])
    return [suite] if kind in QUICK else [suite, pytest.mark.thorough]


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=marks(kind)) for kind in MEMBERS])
def test_members_take_over_from_each_other(group: Group, kind: str) -> None:
    first, second = group.join(kind), group.join(kind)
    group.wait_until_shared(first, second)
    third = group.join(kind)
    group.wait_until_shared(first, second, third)
    first.leave()
    group.wait_until_shared(second, third)

    wait_until_in_sync(group.nodes, "__consumer_offsets")
    coordinator = group.nodes[group.coordinator()]
    coordinator.stop(signal.SIGKILL)
    group.wait_until_shared(second, third)
    second.kill()
    group.wait_until_shared(third)
    coordinator.start()
    group.write_round()
    wait_until("all is committed", group.is_committed)
    third.leave()
    group.assert_all_handled()

    group.write_round()
    successor = group.join(kind)
    wait_until("the successor has read", lambda: len(successor.handled()) >= len(PARTITIONS))
    assert sorted(successor.handled()) == [(one, group.rounds - 1) for one in PARTITIONS]


@pytest.mark.kafkajs
def test_kafkajs_reads_past_segments_that_compaction_has_emptied(
    broker: Broker, topic: str, tmp_path: Path
) -> None:
    client = AdminClient({"bootstrap.servers": broker.address})
    settings = {"cleanup.policy": "compact", "segment.bytes": str(1 << 20)}
    client.create_topics([NewTopic(topic, 1, config=settings)])[topic].result(PATIENCE_SECONDS)
    producer = Producer({"bootstrap.servers": broker.address})
    keys = ["first", *["hot"] * 35, "last"]
    for key in keys:
        producer.produce(topic, bytes(100_000), key)
        assert producer.flush(PATIENCE_SECONDS) == 0
    wait_until("it is compacted", lambda: len(stored.batches(broker, topic, 0) or keys) < 5)

    member = Member([*MEMBERS["kafkajs"][1], broker.address, topic], tmp_path / "output")
    try:
        wait_until("it has read the last", lambda: (0, len(keys) - 1) in member.handled())
    finally:
        member.kill()


@pytest.mark.java
@pytest.mark.thorough
def test_a_live_group_changes_its_protocol_and_changes_back(group: Group) -> None:
    old = group.join("java-cooperative")
    group.wait_until_shared(old)
    new = group.join("java-consumer")
    group.wait_until_shared(old, new)
    new.leave()
    group.wait_until_shared(old)
    wait_until("all is committed", group.is_committed)
    group.assert_all_handled()


@pytest.mark.tools
@pytest.mark.thorough
def test_kafkas_tools_consume_in_a_group_and_manage_it(group: Group) -> None:
    def manage(arguments: str) -> str:
        return ask(group.nodes, "consumer.group.ConsumerGroupCommand", arguments)

    def lags() -> list[str]:
        described = manage(f"--describe --group {group.name}")
        return re.findall(rf"{group.name} +\d+ +\d+ +\d+ +(\d+)", described)

    group.write_round()
    arguments = f"--topic {group.name} --group {group.name} --from-beginning --max-messages 6"
    assert ask(group.nodes, "consumer.ConsoleConsumer", arguments).count("record\n") == 6
    group.write_round()
    assert lags() == ["1"] * 6
    manage(f"--reset-offsets --group {group.name} --all-topics --to-earliest --execute")
    assert lags() == ["2"] * 6
    assert group.name in manage("--list")
    assert "successful" in manage(f"--delete --group {group.name}")
    assert group.name not in manage("--list")


@pytest.mark.franz_go
@pytest.mark.thorough
def test_franz_gos_own_integration_tests_pass(pytestconfig: pytest.Config, tmp_path: Path) -> None:
    if pytestconfig.getoption("--on-kafka"):
        pytest.skip("only Ottla is started on three nodes")
    package = "github.com/twmb/franz-go/pkg/kgo"
    (tmp_path / "go.mod").write_text("module scratch\n\ngo 1.27.0\n")
    subprocess.run(["go", "get", "-t", f"{package}@v1.22.6"], cwd=tmp_path, check=True)
    with three_running(*SETTINGS) as nodes:
        environment = os.environ | {"KGO_SEEDS": servers(nodes), "KGO_TEST_RECORDS": "20000"}
        command = ["go", "test", "-skip", "Txn|Transact|Share", package]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
