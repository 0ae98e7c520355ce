"""Broker processes on loopback, each with a directory of its own."""

import os
import random
import re
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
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
    """A node, by default alone and with id 1. It keeps its port and its data over restarts."""

    process: subprocess.Popen[bytes]

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.settings = ["group.initial.rebalance.delay.ms=0", "log.cleaner.backoff.ms=200"]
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
        self.spawn()
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            self.check_alive()
            return self.is_ready(self.log.read_text())

        wait_until("the broker is ready", ready)

    def check_alive(self) -> None:
        status = self.process.poll()
        assert status is None, f"the broker ended with {status}:\n{self.log.read_text()[-4000:]}"

    def stop(self, how: signal.Signals) -> None:
        self.process.send_signal(how)
        self.process.wait(PATIENCE_SECONDS)


class Ottla(Broker):
    identity: tuple[str, ...] = ("node.id=1",)

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.log_dirs = [self.data]

    def spawn(self) -> None:
        log_dirs = ",".join(str(path) for path in self.log_dirs)
        settings = [f"listeners=PLAINTEXT://{self.address}", f"log.dirs={log_dirs}"]
        settings += [*self.identity, *self.settings, "num.shards=3"]
        self.run([os.environ["OTTLA_BIN"], "start", *(f"--override={one}" for one in settings)])

    def is_ready(self, log: str) -> bool:
        found = re.search(r"listening on 127\.0\.0\.1:(\d+) ", log)
        if found:
            self.port = int(found[1])
        return found is not None


class Member(Ottla):
    """One of several nodes, which the others reach at its only listener."""

    def __init__(self, directory: Path, node_id: int, ports: dict[int, int]) -> None:
        super().__init__(directory)
        self.port = ports[node_id]
        voters = ",".join(f"{id}@127.0.0.1:{port}" for id, port in ports.items())
        self.identity = (f"node.id={node_id}", f"controller.quorum.voters={voters}")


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
        self.run([str(word) for word in start] + self.settings, KAFKA_JVM_FLAGS=flags)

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


def reserve_port(stack: ExitStack) -> int:
    """A port below those that the system picks. The UDP port of its number serves as a lock."""
    for port in random.sample(range(20_000, 32_000), 100):
        with suppress(OSError):
            stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            return port
    raise AssertionError("no loopback port is free")


@contextmanager
def three_running(*settings: str) -> Iterator[dict[int, Member]]:
    """A fresh cluster of Ottla, whose nodes must all run at the end of the block."""
    with ExitStack() as stack:
        ports = {id: reserve_port(stack) for id in (1, 2, 3)}
        nodes = {}
        for id in ports:
            directory = stack.enter_context(TemporaryDirectory(prefix="ottla-interop-"))
            nodes[id] = Member(Path(directory), id, ports)
            nodes[id].settings += settings
            nodes[id].spawn()
            stack.callback(nodes[id].stop, signal.SIGKILL)
        for node in nodes.values():
            node.wait_until_ready()
        yield nodes
        for node in nodes.values():
            node.check_alive()
