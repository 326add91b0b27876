"""An Apache Pulsar broker on a ZooKeeper chroot and a bookie cluster."""

import http.client

from tests.support.jvm.process import HOST, Jvm, free_port, write_properties


class PulsarBroker(Jvm):
    """Its first start sets the cluster up, with `public/default`. `settings` go into its `broker.conf`."""

    def __init__(self, folder, metadata_url, storage_uri, cluster_name="pulsar", settings=(), **jvm):
        main = "org.apache.pulsar.PulsarBrokerStarter"
        super().__init__(folder, "pulsar", main, "--broker-conf", "broker.conf", **{"memory_mb": 512} | jvm)
        self.metadata_url, self.storage_uri, self.cluster_name = metadata_url, storage_uri, cluster_name
        self.port, self.web_port = free_port(), free_port()
        self.service_url = f"pulsar://{HOST}:{self.port}"
        self.admin_url = f"http://{HOST}:{self.web_port}"
        self.token = None
        """A superuser's, if it asks for one."""
        self.is_set_up = False
        self.settings = {
            "clusterName": cluster_name,
            "bindAddress": HOST,
            "advertisedAddress": HOST,
            "brokerServicePort": self.port,
            "webServicePort": self.web_port,
            "metadataStoreUrl": metadata_url,
            "configurationMetadataStoreUrl": metadata_url,
            "bookkeeperMetadataServiceUri": storage_uri,
            "managedLedgerDefaultEnsembleSize": 2,
            "managedLedgerDefaultWriteQuorum": 2,
            "managedLedgerDefaultAckQuorum": 2,
            "managedLedgerCacheSizeMB": 32,
            # A killed broker counts as live for this long.
            "metadataStoreSessionTimeoutMillis": 10_000,
            "brokerDeleteInactiveTopicsEnabled": False,
            "loadBalancerOverrideBrokerNicSpeedGbps": 1,
            **dict(settings),
        }

    def launch(self):
        if not self.is_set_up:
            Jvm(
                self.folder / "setup",
                "pulsar",
                "org.apache.pulsar.PulsarClusterMetadataSetup",
                *("--cluster", self.cluster_name),
                *("--metadata-store", self.metadata_url),
                *("--configuration-metadata-store", self.metadata_url),
                *("--existing-bk-metadata-service-uri", self.storage_uri),
                *("--web-service-url", self.admin_url),
                *("--broker-service-url", self.service_url),
            ).run()
            self.is_set_up = True
        write_properties(self.folder / "broker.conf", self.settings)
        super().launch()

    def is_ready(self):
        connection = http.client.HTTPConnection(HOST, self.web_port, timeout=30)
        try:
            login = {"Authorization": f"Bearer {self.token}"} if self.token else {}
            connection.request("GET", "/admin/v2/brokers/health", headers=login)
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()
