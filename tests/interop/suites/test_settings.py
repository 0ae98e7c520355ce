"""Ottla's table of settings against Kafka's jars. docs/settings.md is generated from the table."""

import re
import subprocess

import pytest
from adapters import JAVA, JAVA_ENVIRONMENT
from brokers import ROOT


def listed(scope: str) -> set[str]:
    """The names in the section's tables, but for those that a description only mentions."""
    sections = (ROOT / "docs/settings.md").read_text().split("\n## ")
    (section,) = (one for one in sections if one.startswith(f"{scope} settings"))
    cells = re.findall(r"(?<=\| )(?:`[\w.]+`(?:, )?)+(?= \|)", section)
    return set(re.findall(r"[\w.]+", " ".join(cells)))


@pytest.mark.settings
@pytest.mark.parametrize("scope", ["Broker", "Topic", "Group"])
def test_every_setting_of_kafka_is_in_the_table(scope: str) -> None:
    printed = subprocess.check_output([JAVA, "SettingNames"], text=True, env=JAVA_ENVIRONMENT)
    kafkas = set(re.findall(rf"^{scope} (.+)$", printed, re.MULTILINE))
    assert kafkas
    assert kafkas - listed(scope) == set()
