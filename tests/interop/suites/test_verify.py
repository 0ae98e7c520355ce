"""`ottla verify` on running clusters, which needs `ottla-sim` beside the binary."""

import json
import os
import subprocess
from typing import Any

import pytest
from brokers import PATIENCE_SECONDS, Broker, Kafka, running, three_running

pytestmark = pytest.mark.verify

SAFE_CLIENTS = "--client java --set consumer.auto.offset.reset=earliest"


def ottla(arguments: str, status: int = 0) -> str:
    command = [os.environ["OTTLA_BIN"], *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def ask(broker: Broker, arguments: str, status: int = 0) -> str:
    return ottla(f"{arguments} --bootstrap-server {broker.address}", status)


def verify(broker: Broker, arguments: str, status: int) -> Any:
    return json.loads(ask(broker, f"verify {SAFE_CLIENTS} --json {arguments}", status))


def test_each_distinct_configuration_of_a_cluster_is_judged_once() -> None:
    with three_running() as nodes:
        node = nodes[1]
        for topic in ("a", "b", "lone --replication-factor 1"):
            ask(node, f"topic create {topic}")

        report = verify(node, "--tolerate lost-disk --runs 5", 1)
        found = [(it["topics"], bool(it["losses"])) for it in report["configurations"]]
        assert found == [(["a", "b"], False), (["lone"], True)]
        assert report["defaults"] == "Ottla's"
        replay = report["configurations"][1]["losses"][0]["stories"][0]["replay"]
        assert "lost its disk" in ottla(replay.removeprefix("ottla"), 1)

        assert verify(node, "--topic a --tolerate crash --runs 2", 0)["passes_checklist"]
        assert 'no topic "missing"' in ask(node, "verify --topic missing", 2)
        assert ask(node, "topic list").split() == ["a", "b", "lone"]


def test_replicas_that_share_a_rack_are_seen() -> None:
    with three_running("broker.rack=basement") as nodes:
        ask(nodes[1], "topic create orders")
        report = verify(nodes[1], "--tolerate lost-rack --runs 3", 1)
        remedy = report["configurations"][0]["losses"][0]["remedy"]
        assert remedy == ["put each replica in a rack of its own"]


def test_a_real_kafka_has_the_defaults_that_are_assumed_for_one() -> None:
    search = "--tolerate power-loss-all --runs 5"
    with running(Kafka) as kafka:
        ask(kafka, "topic create orders")
        real = verify(kafka, search, 1)
    logs = ["offsets.topic.replication.factor", "transaction.state.log.replication.factor"]
    lone = " ".join(f"--set server.{it}=1" for it in [*logs, "transaction.state.log.min.isr"])
    arguments = f"verify {SAFE_CLIENTS} --json --defaults kafka --brokers 1 {lone} {search}"
    assumed = json.loads(ottla(arguments, 1))

    assert real["election_rules"] == "this Kafka's: an eligible replica, or else the last leader"
    assert real["differences"] == assumed["differences"] != []
    for part in ("checklist", "faults"):
        assert real["configurations"][0][part] == assumed["configurations"][0][part]
