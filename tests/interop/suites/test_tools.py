"""Apache Kafka's command-line tools. Each call starts a JVM, so the tests make few."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import stored
from adapters import JAVA
from brokers import PATIENCE_SECONDS, Broker

pytestmark = pytest.mark.tools

SEGMENTED_RECORDS = 4000

# Everything that DumpLogSegments prints of sound files. It exits with 0 whatever it finds.
SOUND = re.compile(
    r"Dumping .*"
    r"|Log starting offset: \d+"
    r"|baseOffset: .* isvalid: true"
    r"|\| offset: .*"
    r"|offset: \d+ position: \d+"
    r"|timestamp: \d+ offset: \d+"
    r"|.* passed sanity check\."
)


def tool(name: str, *arguments: str, lines: str = "") -> str:
    """Runs a tool that must succeed, and returns all that it printed."""
    done = subprocess.run(
        [JAVA, f"org.apache.kafka.tools.{name}", *arguments],
        input=lines,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def ask(broker: Broker, name: str, arguments: str, lines: str = "") -> str:
    return tool(name, "--bootstrap-server", broker.address, *arguments.split(), lines=lines)


def test_topic_command_manages_a_topic(broker: Broker, topic: str) -> None:
    ask(broker, "TopicCommand", f"--create --topic {topic} --config retention.ms=7000000")
    ask(broker, "TopicCommand", f"--alter --topic {topic} --partitions 3")
    described = ask(broker, "TopicCommand", f"--describe --topic {topic}")
    assert re.search(r"PartitionCount: 3\tReplicationFactor: 1\t.*retention.ms=7000000", described)
    assert "Partition: 2\tLeader: 1\tReplicas: 1\tIsr: 1" in described
    ask(broker, "TopicCommand", f"--delete --topic {topic}")
    assert topic not in ask(broker, "TopicCommand", "--list")


def test_config_command_changes_a_topic(broker: Broker, topic: str) -> None:
    ask(broker, "TopicCommand", f"--create --topic {topic} --config retention.ms=7000000")
    change = "--add-config cleanup.policy=[compact,delete] --delete-config retention.ms"
    ask(broker, "ConfigCommand", f"--alter --topic {topic} {change}")
    described = ask(broker, "ConfigCommand", f"--describe --topic {topic}")
    assert "cleanup.policy=compact,delete sensitive=false" in described
    assert "retention.ms" not in described


@pytest.mark.thorough
def test_config_command_changes_the_broker(broker: Broker) -> None:
    ask(broker, "ConfigCommand", "--alter --broker-defaults --add-config log.roll.ms=8000000")
    ask(broker, "ConfigCommand", "--alter --broker 1 --add-config log.roll.ms=9000000")
    described = ask(broker, "ConfigCommand", "--describe --broker 1 --all")
    synonyms = (
        "DYNAMIC_BROKER_CONFIG:log.roll.ms=9000000, DYNAMIC_DEFAULT_BROKER_CONFIG:log.roll.ms"
    )
    assert f"log.roll.ms=9000000 sensitive=false synonyms={{{synonyms}=8000000" in described


def test_console_records_are_written_trimmed_and_read(
    broker: Broker, topic: str, tmp_path: Path
) -> None:
    lines = [f"from:console\tkey {number}\tvalue {number}\n" for number in range(10)]
    parsed = "--reader-property parse.key=true --reader-property parse.headers=true"
    ask(broker, "ConsoleProducer", f"--topic {topic} {parsed}", "".join(lines))
    assert ask(broker, "GetOffsetShell", f"--topic {topic}") == f"{topic}:0:10\n"

    plan = tmp_path / "offsets.json"
    partition = {"topic": topic, "partition": 0, "offset": 4}
    plan.write_text(json.dumps({"version": 1, "partitions": [partition]}))
    assert "low_watermark: 4" in ask(broker, "DeleteRecordsCommand", f"--offset-json-file {plan}")

    shown = "--formatter-property print.key=true --formatter-property print.headers=true"
    place = f"--topic {topic} --partition 0 --offset earliest --max-messages 6"
    assert "".join(lines[4:]) in ask(broker, "consumer.ConsoleConsumer", f"{place} {shown}")


@pytest.mark.thorough
def test_offsets_and_sizes_are_reported(broker: Broker, topic: str) -> None:
    ask(broker, "ConsoleProducer", f"--topic {topic}", "only\n")
    for time in ["earliest", "max-timestamp", "1"]:
        assert ask(broker, "GetOffsetShell", f"--topic {topic} --time {time}") == f"{topic}:0:0\n"

    report = ask(broker, "LogDirsCommand", f"--describe --topic-list {topic}").splitlines()[-1]
    (directory,) = json.loads(report)["brokers"][0]["logDirs"]
    (batch,) = stored.batches(broker, topic, 0) or []
    assert directory["logDir"] == str(broker.data)
    sizes = {one["partition"]: one["size"] for one in directory["partitions"]}
    assert sizes == {f"{topic}-0": len(batch.raw)}


@pytest.fixture(scope="module")
def segments(broker: Broker, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A copy of a partition that ProducerPerformance filled, taken after a clean stop."""
    ask(broker, "TopicCommand", "--create --topic segments --config segment.bytes=1048576")
    load = f"--num-records {SEGMENTED_RECORDS} --record-size 1000 --throughput -1"
    report = ask(broker, "ProducerPerformance", f"--topic segments {load}")
    assert f"{SEGMENTED_RECORDS} records sent" in report

    copy = tmp_path_factory.mktemp("copy") / "segments-0"
    broker.stop(signal.SIGTERM)
    shutil.copytree(broker.data / copy.name, copy)
    broker.start()
    return copy


def dump(directory: Path, pattern: str, *options: str) -> list[str]:
    files = ",".join(str(file) for file in sorted(directory.glob(pattern)))
    return tool("DumpLogSegments", "--files", files, *options).splitlines()


def complaints(lines: list[str]) -> list[str]:
    return [line for line in lines if not SOUND.fullmatch(line)]


def test_dump_log_segments_verifies_segments_and_indexes(segments: Path, tmp_path: Path) -> None:
    logs = sorted(segments.glob("*.log"))
    assert len(logs) >= 4
    # Reading record by record, the tool complains of any file that does not start at offset 0,
    # Kafka's own too. Joined, the segments are also checked for gaps between them.
    (tmp_path / logs[0].name).write_bytes(b"".join(log.read_bytes() for log in logs))
    lines = dump(tmp_path, "*.log", "--deep-iteration")
    assert complaints(lines) == []
    offsets = [int(line.split()[2]) for line in lines if line.startswith("| offset:")]
    assert offsets == list(range(SEGMENTED_RECORDS))

    for log in logs[:-1]:
        assert log.with_suffix(".index").stat().st_size > 0
        assert log.with_suffix(".timeindex").stat().st_size > 0
    assert complaints(dump(segments, "*.log")) == []
    assert complaints(dump(segments, "*index")) == []
    assert complaints(dump(segments, "*index", "--index-sanity-check")) == []


@pytest.mark.thorough
@pytest.mark.parametrize(("suffix", "position"), [(".log", 100), (".index", 3), (".timeindex", 7)])
def test_a_flipped_bit_would_be_noticed(
    segments: Path, tmp_path: Path, suffix: str, position: int
) -> None:
    damaged = Path(shutil.copytree(segments, tmp_path / segments.name))
    file = min(damaged.glob(f"*{suffix}"))
    content = bytearray(file.read_bytes())
    content[position] ^= 1
    file.write_bytes(content)
    assert complaints(dump(damaged, file.name)) != []
