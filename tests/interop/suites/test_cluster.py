"""Apache Kafka's tools on three nodes."""

import json
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from adapters import JAVA
from brokers import PATIENCE_SECONDS, Member, three_running, wait_until
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, PartitionMetadata
from test_tools import tool

pytestmark = [pytest.mark.tools, pytest.mark.thorough]

Nodes = dict[int, Member]


@pytest.fixture
def nodes(pytestconfig: pytest.Config) -> Iterator[Nodes]:
    if pytestconfig.getoption("--on-kafka"):
        pytest.skip("only Ottla is started on three nodes")
    with three_running() as nodes:
        yield nodes


def servers(nodes: Nodes) -> str:
    return ",".join(node.address for node in nodes.values())


def ask(nodes: Nodes, name: str, arguments: str) -> str:
    return tool(name, "--bootstrap-server", servers(nodes), *arguments.split())


def admin(nodes: Nodes) -> AdminClient:
    return AdminClient({"bootstrap.servers": servers(nodes), "log_level": 0})


def create(nodes: Nodes, topic: str, assignment: list[list[int]]) -> None:
    client = admin(nodes)
    new = NewTopic(topic, len(assignment), replica_assignment=assignment)
    client.create_topics([new])[topic].result(PATIENCE_SECONDS)


def partitions(nodes: Nodes, topic: str) -> dict[int, PartitionMetadata]:
    return dict(admin(nodes).list_topics(topic, PATIENCE_SECONDS).topics[topic].partitions)


def wait_until_in_sync(nodes: Nodes, topic: str) -> None:
    def in_sync() -> bool:
        found = partitions(nodes, topic).values()
        return bool(found) and all(sorted(one.isrs) == sorted(one.replicas) for one in found)

    wait_until("every replica is in sync", in_sync)


def controller(nodes: Nodes) -> int:
    found = re.search(
        r"LeaderId:\s+(\d+)", ask(nodes, "MetadataQuorumCommand", "describe --status")
    )
    assert found
    return int(found[1])


def test_verifiable_producer_loses_nothing_to_kills_or_a_wipe(
    nodes: Nodes, topic: str, tmp_path: Path
) -> None:
    create(nodes, topic, [[1, 2, 3], [2, 3, 1], [3, 1, 2]])
    events = tmp_path / "events"
    # The tool turns retries off, and idempotence with them, unless its settings say otherwise.
    settings = tmp_path / "producer.properties"
    settings.write_text("retries=2147483647\nenable.idempotence=true\n")
    arguments = f"--bootstrap-server {servers(nodes)} --topic {topic} --acks -1 --throughput 500"
    command = [JAVA, "org.apache.kafka.tools.VerifiableProducer", *arguments.split()]
    command += ["--max-messages", "300000", "--command-config", str(settings)]

    def flow() -> None:
        due = events.read_text().count("producer_send_success") + 300
        wait_until("writes flow", lambda: events.read_text().count("producer_send_success") > due)

    def crash(victims: list[int], wipe: bool = False) -> None:
        for victim in victims:
            nodes[victim].process.kill()
        for victim in victims:
            nodes[victim].process.wait(PATIENCE_SECONDS)
            if wipe:
                shutil.rmtree(nodes[victim].data)
        if len(victims) == 1:
            flow()
        for victim in victims:
            nodes[victim].spawn()
        for victim in victims:
            nodes[victim].wait_until_ready()
        wait_until_in_sync(nodes, topic)
        flow()

    with events.open("wb") as output, subprocess.Popen(command, stdout=output) as producer:
        try:
            flow()
            for partition in range(3):
                crash([partitions(nodes, topic)[partition].leader])
            crash([controller(nodes)])
            crash(list(nodes))
            crash([partitions(nodes, topic)[0].leader], wipe=True)
            producer.terminate()
            producer.wait(PATIENCE_SECONDS)
        finally:
            producer.kill()

    said = [json.loads(line) for line in events.read_text().splitlines()]
    assert [event for event in said if event["name"] == "producer_send_error"] == []
    acknowledged = [
        f"{event['partition']} {event['offset']} {event['value']}"
        for event in said
        if event["name"] == "producer_send_success"
    ]
    assert sorted(stored(nodes, topic)) == sorted(acknowledged)


def stored(nodes: Nodes, topic: str) -> list[str]:
    """The partition, offset and value of each record."""
    consumer = Consumer(
        {"bootstrap.servers": servers(nodes), "group.id": "unused", "enable.partition.eof": True}
        | {"enable.auto.commit": False}
    )
    unread = set(partitions(nodes, topic))
    consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in unread])
    records = []
    while unread:
        message = consumer.poll(PATIENCE_SECONDS)
        assert message is not None
        if error := message.error():
            assert error.code() == KafkaError._PARTITION_EOF, error
            unread -= {message.partition()}
        else:
            value = (message.value() or b"").decode()
            records.append(f"{message.partition()} {message.offset()} {value}")
    consumer.close()
    return records


def test_reassign_partitions_command_moves_a_partition_with_its_records(
    nodes: Nodes, topic: str, tmp_path: Path
) -> None:
    create(nodes, topic, [[1, 2]])
    ask(nodes, "VerifiableProducer", f"--topic {topic} --max-messages 1000")
    plan = tmp_path / "plan.json"
    moved = {"topic": topic, "partition": 0, "replicas": [3]}
    plan.write_text(json.dumps({"version": 1, "partitions": [moved]}))

    def reassign(action: str) -> str:
        arguments = f"--reassignment-json-file {plan} {action}"
        return ask(nodes, "reassign.ReassignPartitionsCommand", arguments)

    assert "Successfully started" in reassign("--execute --throttle 1000000")
    wait_until("the partition has moved", lambda: partitions(nodes, topic)[0].replicas == [3])
    verified = reassign("--verify")
    assert "is completed" in verified
    assert "Clearing broker-level throttles" in verified
    assert stored(nodes, topic) == [f"0 {offset} {offset}" for offset in range(1000)]
    wait_until("the old replica is gone", lambda: not (nodes[1].data / f"{topic}-0").exists())


def test_reassign_partitions_command_moves_replicas_to_other_directories(
    nodes: Nodes, topic: str, tmp_path: Path
) -> None:
    create(nodes, topic, [[1]])
    ask(nodes, "VerifiableProducer", f"--topic {topic} --max-messages 1000")
    for node in (nodes[1], nodes[2]):
        node.stop(signal.SIGTERM)
        node.log_dirs += [node.directory / "second", node.directory / "third"]
        node.start()
    wait_until_in_sync(nodes, topic)
    # One replica is moved, and the other is yet to be made.
    targets = [nodes[1].log_dirs[1], nodes[2].log_dirs[2]]
    plan = tmp_path / "plan.json"
    moved = {"topic": topic, "partition": 0, "replicas": [1, 2], "log_dirs": targets}
    plan.write_text(json.dumps({"version": 1, "partitions": [moved]}, default=str))

    def reassign(action: str) -> str:
        arguments = f"--reassignment-json-file {plan} {action}"
        return ask(nodes, "reassign.ReassignPartitionsCommand", arguments)

    def folders() -> list[Path]:
        return [path for id in (1, 2) for path in nodes[id].directory.glob(f"*/{topic}-0")]

    assert "Successfully started" in reassign("--execute --replica-alter-log-dirs-throttle 1")
    assert f"{topic}-0-1 is still in progress" in reassign("--verify")
    reassign("--execute --additional --replica-alter-log-dirs-throttle 10000000")
    wait_until("both have moved", lambda: [path.parent for path in folders()] == targets)
    verified = reassign("--verify")
    assert verified.count("completed successfully") == 2, verified
    assert "Clearing broker-level throttles" in verified
    assert stored(nodes, topic) == [f"0 {offset} {offset}" for offset in range(1000)]


def test_leader_election_command_brings_the_preferred_leader_back(nodes: Nodes, topic: str) -> None:
    create(nodes, topic, [[1, 2, 3]])
    nodes[1].stop(signal.SIGTERM)
    nodes[1].start()
    wait_until_in_sync(nodes, topic)
    assert partitions(nodes, topic)[0].leader != 1

    arguments = f"--election-type preferred --topic {topic} --partition 0"
    assert "Successfully completed" in ask(nodes, "LeaderElectionCommand", arguments)
    wait_until("node 1 leads", lambda: partitions(nodes, topic)[0].leader == 1)


def test_metadata_quorum_command_describes_removes_and_adds_voters(
    nodes: Nodes, tmp_path: Path
) -> None:
    def members() -> dict[int, tuple[str, str]]:
        table = ask(nodes, "MetadataQuorumCommand", "describe --replication")
        rows = [line.split() for line in table.splitlines() if line[:1].isdigit()]
        return {int(row[0]): (row[1], row[-1]) for row in rows}

    before = members()
    assert sorted(status for _, status in before.values()) == ["Follower", "Follower", "Leader"]
    follower = next(id for id, (_, status) in before.items() if status == "Follower")
    which = f"--controller-id {follower} --controller-directory-id={before[follower][0]}"
    ask(nodes, "MetadataQuorumCommand", f"remove-controller {which}")
    assert members()[follower][1] == "Observer"

    settings = tmp_path / "node.properties"
    settings.write_text(
        f"node.id={follower}\nprocess.roles=broker,controller\nlog.dirs={nodes[follower].data}\n"
        f"listeners=PLAINTEXT://{nodes[follower].address}\ncontroller.listener.names=PLAINTEXT\n"
    )
    ask(nodes, "MetadataQuorumCommand", f"--command-config {settings} add-controller")
    assert members()[follower] == before[follower]
