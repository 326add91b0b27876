"""A cluster of broker processes on this machine."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnout.client.admin import AdminClient
from turnout.client.credentials import Credentials
from turnout.net.urls import join_hosts, local_url
from turnout.protocol.names import check_name
from turnout.testing.broker_process import BrokerFailed, BrokerProcess
from turnout.testing.client_log import ClientLog, process_log_path
from turnout.testing.fault_proxy import FaultProxy
from turnout.testing.process_group import ProcessGroup
from turnout.testing.waiting import wait_until

if TYPE_CHECKING:
    import pulsar


class Cluster:
    """Broker processes that share their stores. Closing it ends them, and the clients that it has made.

    `service_url` and `admin_url` are public. All else may change in any release.
    """

    wait_until = staticmethod(wait_until)

    def __init__(self, name: str, data_dir: Path, brokers: int, settings: Mapping[str, object]) -> None:
        if brokers < 1:
            raise ValueError(f"a cluster needs at least one broker, not {brokers}")
        data_dir.mkdir(parents=True, exist_ok=True)
        self.data_dir = data_dir
        self.settings = {
            "clusterName": name,
            "metadataStoreUrl": local_url(data_dir / "metadata.db", "sqlite"),
            "bookkeeperMetadataServiceUri": local_url(data_dir / "ledgers", "file"),
            **settings,
        }
        self.name = str(self.settings["clusterName"])
        self._group = ProcessGroup()
        self._clients: list[pulsar.Client] = []
        self.links: dict[str, FaultProxy] = {}
        """The proxy in front of each cluster that it is linked with."""
        self.brokers: list[BrokerProcess] = []
        for _ in range(brokers):
            self._new_broker()

    @property
    def service_url(self) -> str:
        """`pulsar://host:port`, with a `host:port` for each broker."""
        return join_hosts([broker.service_url for broker in self.brokers])

    @property
    def credentials(self) -> Credentials:
        """Those that the brokers call others with, and that `admin` and `client` use."""
        return self.brokers[0].credentials

    @property
    def admin_url(self) -> str:
        """`http://host:port` of a broker that is running."""
        return self._responsive_broker().admin_url

    @property
    def admin(self) -> AdminClient:
        return self._responsive_broker().admin

    @functools.cached_property
    def client_log(self) -> ClientLog:
        """What the clients of this process have logged since the first call of `client`."""
        return ClientLog(process_log_path())

    def client(
        self, service_url: str | None = None, credentials: Credentials | None = None, **options: Any
    ) -> "pulsar.Client":
        """A client that logs to `client_log` and is closed with the cluster."""
        import pulsar

        options = (credentials or self.credentials).for_official_client() | options
        options.setdefault("logger", pulsar.FileLogger(pulsar.LoggerLevel.Info, str(self.client_log.path)))
        self._clients.append(client := pulsar.Client(service_url or self.service_url, **options))
        return client

    def link_to(self, name: str, proxy: FaultProxy) -> None:
        """Makes another cluster known under a name, behind a proxy, and lets the tenant `public` use it."""
        self.links[name] = proxy
        self.admin.request("POST" if name in self.admin.get("/clusters") else "PUT", f"/clusters/{name}", proxy.urls)
        tenant = self.admin.get("/tenants/public")
        self.admin.post("/tenants/public", tenant | {"allowedClusters": [*tenant["allowedClusters"], name]})

    def add_broker(self) -> BrokerProcess:
        broker = self._new_broker()
        broker.start()
        return broker

    def restart(self) -> None:
        """Stops every broker with SIGTERM, then starts them all on the same ports."""
        self.stop()
        _start(self.brokers)

    def stop(self) -> None:
        running = [broker for broker in self.brokers if broker.running]
        for broker in running:
            broker.terminate()
        for broker in running:
            broker.wait_for_exit()

    def close(self, *, keep_data: bool) -> None:
        with contextlib.closing(self._group):
            if self._clients:
                self._close_clients()
            if keep_data:
                self.stop()

    def _close_clients(self) -> None:
        import pulsar

        for broker in self.brokers:
            if broker.paused:
                broker.resume()  # A client would wait out its timeout for the answer to a close.
        while self._clients:
            with contextlib.suppress(pulsar.PulsarException):
                self._clients.pop().close()

    def _new_broker(self) -> BrokerProcess:
        self.brokers.append(BrokerProcess(self._group, self.data_dir / f"broker-{len(self.brokers)}", self.settings))
        return self.brokers[-1]

    def _responsive_broker(self) -> BrokerProcess:
        for broker in self.brokers:
            if broker.running and not broker.paused:
                return broker
        raise BrokerFailed(f"no broker of cluster {self.name!r} is running")


class Clusters(tuple[Cluster, ...]):
    """Unpacks in the order of the names, and can be indexed by name."""

    def link(self, source: str, destination: str) -> FaultProxy:
        """Only between linked clusters. With a shared store, every source has the same proxy to a destination."""
        return self[source].links[destination]  # type: ignore[no-any-return]

    def replicate(self, namespace: str, among: Sequence[str] | None = None) -> None:
        """Has linked clusters replicate a namespace in a full mesh, creating it and its tenant if need be."""
        names, tenant = sorted(among or [cluster.name for cluster in self]), namespace.partition("/")[0]
        for admin in (self[name].admin for name in names):
            if tenant not in admin.get("/tenants"):
                admin.put(f"/tenants/{tenant}", {"allowedClusters": [cluster.name for cluster in self]})
            if namespace not in admin.get(f"/namespaces/{tenant}"):
                admin.put(f"/namespaces/{namespace}")
        for name in names:
            self[name].admin.post(f"/namespaces/{namespace}/replication", names)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return {cluster.name: cluster for cluster in self}[key]
        return super().__getitem__(key)


@contextlib.contextmanager
def standalone(
    *, data_dir: str | Path | None = None, brokers: int = 1, settings: Mapping[str, object] | None = None
) -> Iterator[Cluster]:
    """Runs the cluster `standalone`, with the namespace `public/default`, on free ports.

    Without `data_dir` its data is deleted at the end. `settings` maps keys of `broker.conf` to values.
    """
    with contextlib.ExitStack() as stack:
        folder = _temporary_folder(stack) if data_dir is None else Path(data_dir).absolute()
        cluster = Cluster("standalone", folder, brokers, settings or {})
        stack.callback(cluster.close, keep_data=data_dir is not None or _has_outside_stores(settings))
        _start(cluster.brokers)
        yield cluster


@contextlib.contextmanager
def clusters(
    *,
    names: Sequence[str] = ("blue", "green"),
    brokers: int = 1,
    settings: Mapping[str, object] | None = None,
    shared_configuration_store: bool = False,
    linked: bool = False,
) -> Iterator[Clusters]:
    """Runs a cluster of `brokers` brokers for each name. In a setting's value, `{cluster}` stands for that name.

    With `linked`, each knows all the others, ready to replicate.
    """
    if isinstance(names, str) or not names or len(set(names)) != len(names):
        raise ValueError(f"names must list one or more different cluster names, not {names!r}")
    with contextlib.ExitStack() as stack:
        folder, started = _temporary_folder(stack), []
        shared = {"configurationMetadataStoreUrl": local_url(folder / "configuration.db", "sqlite")}
        for name in names:
            own = {key: str(value).replace("{cluster}", name) for key, value in (settings or {}).items()}
            data_dir = folder / "clusters" / check_name("cluster", name)
            started.append(Cluster(name, data_dir, brokers, shared | own if shared_configuration_store else own))
            stack.callback(started[-1].close, keep_data=_has_outside_stores(settings))
        _start([broker for cluster in started for broker in cluster.brokers])
        for destination in started if linked else ():
            proxy = None
            for source in (cluster for cluster in started if cluster is not destination):
                if not (proxy and shared_configuration_store):
                    proxy = stack.enter_context(contextlib.closing(FaultProxy(destination)))
                source.link_to(destination.name, proxy)
        yield Clusters(started)


def _has_outside_stores(settings: Mapping[str, object] | None) -> bool:
    """Such a store outlives the cluster, and would keep a killed broker's leases until they run out."""
    return "metadataStoreUrl" in (settings or {})


def _temporary_folder(stack: contextlib.ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnout-", ignore_cleanup_errors=True)))


def _start(brokers: Sequence[BrokerProcess]) -> None:
    for broker in brokers:
        broker.launch()
    for broker in brokers:
        broker.wait_until_ready()
