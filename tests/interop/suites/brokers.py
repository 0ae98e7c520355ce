"""Broker processes on loopback, each with a directory of its own."""

import os
import re
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[3]
PATIENCE_SECONDS = 120


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


class Broker(ABC):
    """A single node with id 1. It keeps its port and its data when it is started again."""

    process: subprocess.Popen[bytes]

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.data = directory / "data"
        self.log = directory / "log"
        self.port = 0

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @abstractmethod
    def spawn(self) -> None:
        """Starts the process by way of `run`."""

    @abstractmethod
    def is_ready(self, log: str) -> bool: ...

    def run(self, command: list[str], **environment: str) -> None:
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | environment
            )

    def start(self) -> None:
        def ready() -> bool:
            self.check_alive()
            return self.is_ready(self.log.read_text())

        self.spawn()
        wait_until("the broker is ready", ready)

    def check_alive(self) -> None:
        status = self.process.poll()
        assert status is None, f"the broker ended with {status}:\n{self.log.read_text()[-4000:]}"

    def stop(self, how: signal.Signals) -> None:
        self.process.send_signal(how)
        self.process.wait(PATIENCE_SECONDS)


class Ottla(Broker):
    def spawn(self) -> None:
        settings = [f"listeners=PLAINTEXT://{self.address}", f"log.dirs={self.data}"]
        settings += ["node.id=1", "num.shards=3"]
        self.run([os.environ["OTTLA_BIN"], "start", *(f"--override={one}" for one in settings)])

    def is_ready(self, log: str) -> bool:
        found = re.search(r"listening on 127\.0\.0\.1:(\d+) ", log)
        if found:
            self.port = int(found[1])
        return found is not None


class Kafka(Broker):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        # Kafka must be told its controller's port, so the system cannot choose it at the bind.
        with (
            socket.create_server(("127.0.0.1", 0)) as one,
            socket.create_server(("127.0.0.1", 0)) as two,
        ):
            self.port, self.controller_port = one.getsockname()[1], two.getsockname()[1]

    def spawn(self) -> None:
        start = [ROOT / "tests/kafka/start", self.directory, self.port, self.controller_port]
        flags = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        self.run([str(word) for word in start], KAFKA_JVM_FLAGS=flags)

    def is_ready(self, log: str) -> bool:
        return "Kafka Server started" in log


@contextmanager
def running(kind: type[Broker]) -> Iterator[Broker]:
    """A fresh broker, which must outlive the block and is gone with its files afterwards."""
    with TemporaryDirectory(prefix="ottla-interop-") as directory:
        broker = kind(Path(directory))
        try:
            broker.start()
            yield broker
            broker.check_alive()
        finally:
            broker.stop(signal.SIGKILL)
