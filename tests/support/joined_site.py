"""A live Apache Pulsar cluster, the Turnout brokers that join it, and the one URL that its clients keep."""

from contextlib import ExitStack, closing

from tests.support.jvm.process import HOST, free_port
from tests.support.jvm.pulsar import PulsarBroker
from tests.support.load_balancer import LoadBalancer
from turnout.client.admin import AdminClient, AdminError
from turnout.client.credentials import NO_CREDENTIALS
from turnout.testing import standalone, wait_until

_EXTENSIONS = "org.apache.pulsar.broker.loadbalance.extensions"
_EXTENSIBLE = {
    "loadManagerClassName": f"{_EXTENSIONS}.ExtensibleLoadManagerImpl",
    "loadBalancerLoadSheddingStrategy": f"{_EXTENSIONS}.scheduler.TransferShedder",
}
_IN_STORE = f"{_EXTENSIONS}.channel.ServiceUnitStateMetadataStoreTableViewImpl"
LOAD_MANAGERS = {
    "modular": {},
    "extensible": _EXTENSIBLE,
    "extensible-in-zookeeper": _EXTENSIBLE | {"loadManagerServiceUnitStateTableViewClassName": _IN_STORE},
}
PATIENCE_S = 120


class JoinedSite(ExitStack):
    """With `vault`, the brokers of both products want tokens, and its URLs are those with TLS."""

    def __init__(self, zookeeper, bookies, folder, load_manager="modular", brokers=2, settings=(), vault=None, **jvm):
        super().__init__()
        self.credentials = vault.login("root") if vault else NO_CREDENTIALS
        self.turnout = None
        self.out_of_service = set()
        """Brokers that the load balancer passes over, as it does those that are about to stop."""
        url, given = zookeeper.fresh_url(), LOAD_MANAGERS[load_manager] | dict(settings)
        self.pulsars = [
            PulsarBroker(folder / f"pulsar-{n}", url, bookies.uri, "east", given, **jvm) for n in range(brokers)
        ]
        for number, broker in enumerate(self.pulsars):
            self.callback(broker.kill)
            broker.is_set_up = number > 0
            if vault:
                _secure(broker, vault, self.credentials)
        schemes = ("pulsar+ssl", "https") if vault else ("pulsar", "http")
        balancers = [
            LoadBalancer(scheme, self._urls(name)) for scheme, name in zip(schemes, ("service", "admin"), strict=True)
        ]
        self.service_url, self.admin_url = (self.enter_context(closing(each)).url for each in balancers)

    @property
    def admin(self):
        """Reaches a broker of either product."""
        return AdminClient(self.admin_url, credentials=self.credentials)

    @property
    def pulsar_admin(self):
        return AdminClient(next(it for it in self.pulsars if it.running).admin_url, credentials=self.credentials)

    @property
    def joining_settings(self):
        """Pulsar's `broker.conf`, but for the ports."""
        settings = self.pulsars[0].settings
        ports = ("brokerServicePort", "webServicePort", "brokerServicePortTls", "webServicePortTls")
        return settings | {key: 0 for key in ports if key in settings} | {"takeover.join": True}

    def start_pulsar(self):
        for broker in self.pulsars:
            if not broker.running:
                broker.launch()
        for broker in self.pulsars:
            broker.wait_until_ready()
        return self

    def stop_pulsar(self):
        for broker in self.pulsars:
            self.out_of_service.add(broker)
            broker.stop()
            self.out_of_service.remove(broker)
        wait_until(lambda: not self.status()["pulsarBrokers"], PATIENCE_S)

    def join(self, brokers=1, settings=()):
        self.turnout = self.enter_context(standalone(brokers=brokers, settings=self.joining_settings | dict(settings)))
        return self.turnout

    def status(self):
        return self.turnout.admin.get("/takeover")

    def served_by(self):
        return {name: each["servedBy"] for name, each in self.status()["namespaces"].items()}

    def take(self, scope=None):
        self.turnout.admin.post("/takeover", {"scope": scope})
        self.wait_until_served_by("turnout", scope)

    def give_back(self, scope=None):
        self.turnout.admin.post("/takeover/give-back", {"scope": scope})
        self.wait_until_served_by("pulsar", scope)

    def wait_until_served_by(self, product, scope=None):
        seen = [None]

        def has_arrived():
            try:
                seen[0] = self.turnout.admin.get("/takeover", scope=scope)["namespaces"]
            except AdminError as error:
                seen[0] = error
                return False
            return all(each["servedBy"] == product for each in seen[0].values())

        try:
            wait_until(has_arrived, PATIENCE_S)
        except TimeoutError:
            logs = "\n".join(broker.log()[-3000:] for broker in self.turnout.brokers)
            raise TimeoutError(f"{scope} never came to {product}: {seen[0]}\n{logs}") from None

    def owner_of(self, topic):
        """By Pulsar's own answer to a lookup, which gives a free bundle an owner."""
        url = self.pulsar_admin.get(f"/lookup/v2/topic/persistent/{topic}")["httpUrl"]
        return next(each for each in self._brokers if url.endswith(f"//{each.id}"))

    @property
    def _brokers(self):
        return [*self.pulsars, *(self.turnout.brokers if self.turnout else ())]

    def _urls(self, kind):
        def urls():
            serving = (each for each in self._brokers if each.running and each not in self.out_of_service)
            return [getattr(each, f"{kind}_url") for each in serving]

        return urls


def _secure(broker, vault, credentials):
    ports = {"brokerServicePortTls": free_port(), "webServicePortTls": free_port()}
    calls = {"brokerClientTlsEnabled": True, "brokerClientTrustCertsFilePath": vault.trust_path}
    broker.settings = vault.tokens_for_pulsar | vault.tls | ports | calls | broker.settings
    broker.service_url = f"pulsar+ssl://{HOST}:{ports['brokerServicePortTls']}"
    broker.admin_url = f"https://{HOST}:{ports['webServicePortTls']}"
    broker.credentials = credentials
