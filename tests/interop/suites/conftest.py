"""Options, shared fixtures, and the run's last line."""

import re
import signal
from collections.abc import Iterator

import pytest
from brokers import Broker, Kafka, Ottla, running


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--quick", action="store_true")
    parser.addoption("--on-kafka", action="store_true")


def pytest_configure() -> None:
    # pytest tears its fixtures down after Ctrl-C, so SIGTERM is made to look like one.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("--quick"):
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]


def pytest_unconfigure(config: pytest.Config) -> None:
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if isinstance(reporter, pytest.TerminalReporter):
        passed, failed, broken = (
            len(reporter.stats.get(outcome, [])) for outcome in ("passed", "failed", "error")
        )
        print(f"{passed} passed, {failed + broken} failed")


@pytest.fixture(scope="module")
def broker(pytestconfig: pytest.Config) -> Iterator[Broker]:
    with running(Kafka if pytestconfig.getoption("--on-kafka") else Ottla) as broker:
        yield broker


@pytest.fixture
def topic(request: pytest.FixtureRequest) -> str:
    """A topic name that no other test uses."""
    return re.sub(r"[\W_]+", "-", request.node.name).strip("-")
