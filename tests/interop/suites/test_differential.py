"""Gives the differential test (../differential) a fresh Ottla and a fresh Apache Kafka."""

import os
import subprocess

import pytest
from brokers import Kafka, Ottla, running


@pytest.mark.differential
def test_ottla_answers_as_kafka_does(pytestconfig: pytest.Config) -> None:
    with running(Ottla) as ottla, running(Kafka) as kafka:
        command = [os.environ["OTTLA_DIFFERENTIAL_BIN"], "--ottla", ottla.address]
        command += ["--kafka", kafka.address]
        command += ["--quick"] if pytestconfig.getoption("--quick") else []
        command += os.environ.get("OTTLA_CASES", "").split()
        status = subprocess.run(command).returncode
        ottla.check_alive()
        assert status == 0, "the replies differ; see the output below"
