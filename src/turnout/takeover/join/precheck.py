"""Whether a broker may join the Apache Pulsar that is live on its stores. It writes nothing."""

import logging
from collections.abc import Iterable, Mapping
from typing import Final

from turnout.client.http import HttpRefused
from turnout.cluster import paths
from turnout.config.listeners import parse_listeners
from turnout.config.setting_field import CLOSED, listed
from turnout.config.settings import FIELDS_BY_KEY, SAME_AS_PULSARS, Settings
from turnout.errors import BadSettings, TurnoutError, Unavailable
from turnout.metadata.store import ABSENT
from turnout.runtime import randomness
from turnout.takeover import ledger_locations
from turnout.takeover.inventory import list_names
from turnout.takeover.join.blockers import isolation_policies, matches
from turnout.takeover.join.pulsar_cluster import call_admin
from turnout.takeover.join_record import JoinRecord
from turnout.takeover.precheck import wrong_cluster_name
from turnout.takeover.pulsar_brokers import EXTENSIBLE, MODULAR, PulsarBroker
from turnout.takeover.stores import ExistingStores

log = logging.getLogger(__name__)

TESTED_VERSION: Final = "4.2.4"
_SAMPLE: Final = 64
_TABLE_KEY: Final = "loadManagerServiceUnitStateTableViewClassName"
_TABLE_IN_TOPIC: Final = "ServiceUnitStateTableViewImpl"
_TABLE_IN_STORE: Final = "ServiceUnitStateMetadataStoreTableViewImpl"


def check_tested(brokers: Iterable[PulsarBroker], record: JoinRecord, settings: Settings) -> None:
    """Also before each handover, since Pulsar may be upgraded while the cluster is joined."""
    for broker in brokers:
        if broker.load_manager != record.load_manager:
            raise BadSettings(
                f"the Apache Pulsar broker {broker.ref.id} uses the load manager {broker.load_manager}, and others "
                f"use or used {record.load_manager}. Finish that change before joining, or undo it"
            )
        untested = [f"version {broker.version}"] if broker.version != TESTED_VERSION else []
        untested += (
            [f"the load manager {broker.load_manager}"] if broker.load_manager not in (MODULAR, EXTENSIBLE) else []
        )
        if untested and not settings.join_untested:
            raise BadSettings(
                f"the Apache Pulsar broker {broker.ref.id} has {' and '.join(untested)}. Joining is tested only with "
                f"{TESTED_VERSION}, under its modular and extensible load managers. "
                "To go on, set takeover.allowUntested=true"
            )


async def check_first(stores: ExistingStores, brokers: list[PulsarBroker], own_host: str) -> JoinRecord:
    """For the broker that begins the joining. Returns the record that it is to write."""
    if obstacle := await wrong_cluster_name(stores):
        raise BadSettings(obstacle)
    if (await stores.store.get(paths.ACTIVE_STORAGE)).version != ABSENT and (
        await stores.cluster.storage.epoch()
    ).value.epoch:
        raise BadSettings(
            "Turnout has switched this cluster's storage before. Only an offline takeover can follow that"
        )
    record = JoinRecord(brokers[0].load_manager, brokers[0].version)
    check_tested(brokers, record, stores.settings)
    answering, pulsars = await _pulsars_settings(stores, brokers)
    await _check_settings(stores, pulsars, own_host)
    _check_addresses(stores.settings, own_host, brokers, pulsars)
    await _check_storage(stores, answering)
    table = pulsars.get(_TABLE_KEY, _TABLE_IN_TOPIC).rpartition(".")[2]
    if is_extensible(record) and table not in (_TABLE_IN_TOPIC, _TABLE_IN_STORE):
        raise BadSettings(f"Apache Pulsar keeps the states of bundles by {table}, which Turnout cannot read")
    return JoinRecord(record.load_manager, record.pulsar_version, table == _TABLE_IN_STORE)


async def check_further(stores: ExistingStores, brokers: list[PulsarBroker], record: JoinRecord, own_host: str) -> None:
    """For a broker that starts in a cluster that is joined already. It must be able to start while Pulsar is down."""
    check_tested(brokers, record, stores.settings)
    try:
        if brokers:
            _, pulsars = await _pulsars_settings(stores, brokers)
            await _check_settings(stores, pulsars, own_host)
            _check_addresses(stores.settings, own_host, brokers, pulsars)
    except Unavailable as error:
        log.warning("this broker's settings are not compared with Apache Pulsar's: %s", error)


def is_extensible(record: JoinRecord) -> bool:
    """A load manager that is not one of Pulsar's two is taken for a subclass of the one that it is named after."""
    return "Extensible" in record.load_manager


async def _pulsars_settings(stores: ExistingStores, brokers: list[PulsarBroker]) -> tuple[PulsarBroker, dict[str, str]]:
    for broker in brokers:
        try:
            return broker, await call_admin(stores.cluster, broker, "GET", "/brokers/configuration/runtime")
        except HttpRefused as error:
            raise BadSettings(
                f"the Apache Pulsar broker {broker.ref.id} refuses this broker ({error}). "
                "brokerClientAuthenticationPlugin and brokerClientAuthenticationParameters must log in as a superuser"
            ) from None
        except Unavailable as error:
            failure = error
    raise failure


async def _check_settings(stores: ExistingStores, pulsars: Mapping[str, str], own_host: str) -> None:
    settings, credentials = stores.settings, stores.cluster.credentials
    for key in SAME_AS_PULSARS:
        own = getattr(settings, FIELDS_BY_KEY[key].name)
        text = str(own).lower() if isinstance(own, bool) else str(own)
        if {*listed(text)} != {*listed(theirs := pulsars.get(key, text).strip("[]"))}:
            raise BadSettings(f"{key} is {text!r}, but Apache Pulsar runs with {theirs!r}. Use Pulsar's broker.conf")
    if pulsars.get("managedLedgerPassword", "") not in ("", "null"):
        raise BadSettings(
            "Apache Pulsar sets managedLedgerPassword, so it could not read the ledgers that Turnout writes"
        )
    if settings.authentication and credentials.method in ("token", "basic"):
        try:
            caller = await stores.cluster.authenticator.identify(credentials.method, credentials.proof(), None)
        except TurnoutError as error:
            raise BadSettings(
                f"Apache Pulsar accepts this broker's own credentials, but this broker would not accept them: {error}"
            ) from None
        if not stores.cluster.authorizer.is_superuser(caller):
            raise BadSettings(
                f"superUserRoles lacks {caller.role!r}, the role with which both Pulsar's and Turnout's brokers log "
                "in. Add it"
            )
    for name, policy in (await isolation_policies(stores)).items():
        if matches(policy.primary, own_host) or matches(policy.secondary, own_host):
            raise BadSettings(
                f"the isolation policy {name!r} matches this broker's host, {own_host}, so Apache Pulsar would assign "
                "bundles to it. Narrow the policy, or give this broker another advertisedAddress"
            )


def _check_addresses(
    settings: Settings, own_host: str, brokers: list[PulsarBroker], pulsars: Mapping[str, str]
) -> None:
    """Every client that can reach Pulsar's brokers must be able to reach this one in the same way."""
    for key, field in (("brokerServicePort", "port"), ("brokerServicePortTls", "tls_port")):
        if any(map(str.isdigit, pulsars.get(key, ""))) and getattr(settings, field) == CLOSED:
            raise BadSettings(f"Apache Pulsar's brokers have a {key}, so their clients need one here too. Set it")
    own = parse_listeners(settings.advertised_listeners, "")
    theirs = parse_listeners(pulsars.get("advertisedListeners", "").removeprefix("null"), "")
    if missing := sorted({each.name for each in theirs} - {each.name for each in own}):
        raise BadSettings(
            f"Apache Pulsar's brokers have the advertised listener {missing[0]!r}, so their clients need it here too. "
            "Add it to advertisedListeners, with this broker's own address"
        )
    urls = {url for each in own for url in (each.url, each.url_tls) if url}
    urls |= {f"pulsar://{own_host}:{settings.port}", f"pulsar+ssl://{own_host}:{settings.tls_port}"}
    for broker in brokers:
        taken = {
            broker.service_url,
            broker.service_url_tls,
            *(url for it in broker.listeners for url in (it.url, it.url_tls)),
        }
        if shared := sorted(urls & taken):
            raise BadSettings(
                f"{shared[0]} is the address of the Apache Pulsar broker {broker.ref.id}. "
                "Give this broker its own advertisedAddress, advertisedListeners and ports"
            )


async def _check_storage(stores: ExistingStores, broker: PulsarBroker) -> None:
    await call_admin(stores.cluster, broker, "GET", "/brokers/health", 60)  # Afterwards Pulsar has at least one ledger.
    topics = (await list_names(stores)).topics
    sample = randomness.random().sample(topics, min(_SAMPLE, len(topics)))
    if obstacle := await ledger_locations.wrong_storage(stores, sample) or await ledger_locations.unreadable(
        stores, sample
    ):
        raise BadSettings(obstacle)
