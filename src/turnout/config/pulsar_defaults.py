"""What Apache Pulsar's broker makes of its settings, where that matters for reading its `broker.conf`."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from turnout.config import properties_file
from turnout.config.setting_field import listed

FORMER_KEYS: Final = {
    "zookeeperServers": "metadataStoreUrl",
    "configurationStoreServers": "configurationMetadataStoreUrl",
    "globalZookeeperServers": "configurationMetadataStoreUrl",
}
"""Each stands in for the present key when that is empty, in this order."""

RANGE_IS_CHECKED: Final = frozenset(
    (
        *("brokerServicePort", "brokerServicePortTls", "webServicePort", "webServicePortTls"),
        *("managedLedgerDefaultEnsembleSize", "managedLedgerDefaultWriteQuorum", "managedLedgerDefaultAckQuorum"),
        *("backlogQuotaCheckIntervalInSeconds", "brokerDeleteInactiveTopicsFrequencySeconds"),
        "messageExpiryCheckIntervalInMinutes",
    )
)
"""Pulsar does not start when one of these is out of range. It takes any number for the others."""

OFF_AT_ZERO: Final = frozenset(
    (
        *("brokerServiceCompactionMonitorIntervalInSeconds", "retentionCheckIntervalInSeconds"),
        *("loadBalancerSheddingIntervalMinutes", "managedLedgerMaxLedgerRolloverTimeMinutes"),
        *("maxMessagePublishBufferSizeInMB", "maxHttpServerConnections", "httpServerIdleTimeout"),
    )
)
"""For these, 0 or less means never, or no limit."""


@functools.cache
def defaults() -> Mapping[str, str]:
    """Of every key that Pulsar knows."""
    data = Path(__file__).with_name("pulsar_defaults.conf").read_bytes()
    return {each.key: each.value for each in properties_file.parse(data)}


def is_default(key: str, value: str) -> bool:
    if (default := defaults().get(key)) is None:
        return False
    try:
        return float(value) == float(default)
    except ValueError:
        return set(listed(value.lower())) == set(listed(default.lower()))
