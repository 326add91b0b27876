"""kazoo's client: how one is made, asked and ended."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, Final

from kazoo import exceptions as zk
from kazoo.client import KazooClient
from kazoo.retry import KazooRetry
from kazoo.security import CREATOR_ALL_ACL

from turnout.errors import MetadataError
from turnout.metadata.store import AccessDenied
from turnout.metadata.zookeeper.address import ZooKeeperAddress
from turnout.metadata.zookeeper.connector import ZooKeeperConnector
from turnout.metadata.zookeeper.kazoo_silence_patch import KazooConnection, KazooHandler
from turnout.metadata.zookeeper.transactions import Op, OpType

# At lower levels kazoo logs every value that it writes, and the session's password.
_kazoo_log: Final = logging.getLogger(__name__)
_kazoo_log.setLevel(logging.ERROR)


def new_client(
    address: ZooKeeperAddress, timeout_s: float, connector: ZooKeeperConnector, on_refused: Callable[[str], None]
) -> Any:
    handler, retry = KazooHandler(), KazooRetry(max_tries=-1, delay=0.05, max_delay=0.5)
    client = KazooClient(address.hosts, timeout=timeout_s, handler=handler, connection_retry=retry, logger=_kazoo_log)
    client._connection = handler.connection = KazooConnection(
        client, client._conn_retry.copy(), _kazoo_log, timeout_s, connector
    )
    handler.connection.on_refused = on_refused
    return client


def advice_on_silence(client: Any) -> str:
    """Sentences to add to the error of a client that never got a session."""
    connection: KazooConnection = client.handler.connection
    return (
        f". It closes each connection. {connection.connector.advice_on_hang_ups}" if connection.was_hung_up_on else ""
    )


async def explain_if_unreachable(address: ZooKeeperAddress, name: str) -> None:
    """kazoo tries for ever and keeps the cause to itself."""

    async def fault(host: str, port: int) -> str | None:
        try:
            async with asyncio.timeout(1):
                transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, host, port)
        except TimeoutError:
            return None
        except OSError as error:
            return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error.strerror or error)
        transport.close()
        return None

    faults = await asyncio.gather(*(fault(*server) for server in address.servers))
    if all(faults):
        raise MetadataError(f"cannot reach {name}: {faults[0]}")


def after_sync(client: Any) -> Any:
    """A server may trail the leader. It holds a session's later requests until it has caught up with this."""
    client.sync_async("/")
    return client


def transaction_of(client: Any, steps: Sequence[Op], is_creator_only: bool) -> Any:
    transaction, acl = client.transaction(), CREATOR_ALL_ACL if is_creator_only else None
    for verb, path, value, version, _ in steps:
        if verb is OpType.SET:
            transaction.set_data(path, value, version)
        elif verb is OpType.DELETE:
            transaction.delete(path, version)
        elif verb is OpType.CHECK:
            transaction.check(path, version)
        else:
            transaction.create(
                path, value, acl, ephemeral=verb is not OpType.CREATE, sequence=verb is OpType.CREATE_NUMBERED
            )
    return transaction


def refusal(what: str, error: Exception) -> MetadataError:
    if isinstance(error, zk.NoAuthError | zk.AuthFailedError):
        return AccessDenied(
            f"{what}: its ACL asks for other credentials. Use the certificate or the login that it names"
        )
    if isinstance(error, zk.InvalidACLError):
        return AccessDenied(f"{what}: bookkeeper_zkEnableSecurity needs a certificate or a login that the server knows")
    if isinstance(error, zk.NoChildrenForEphemeralsError):
        return MetadataError(f"{what}: a leased record cannot have records below it")
    return MetadataError(f"{what}: {type(error).__name__}")


async def dispose(client: Any) -> None:
    """Waits for the session to close, which deletes its leased records, but not for a server that is out of reach."""

    def stop() -> None:
        client.stop()
        client.close()

    thread = threading.Thread(target=stop, name="zookeeper-close", daemon=True)
    thread.start()
    await asyncio.to_thread(thread.join, 5)
