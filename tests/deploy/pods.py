"""Does with the chart's manifests what Kubernetes would, with processes on this machine in place of containers.

Three things are replaced. A pod's name in DNS, and the address 0.0.0.0, become a loopback address of the pod's own. A
mount path becomes a folder. And the image is this environment's `turnout`. All else is used as it was rendered.
"""

import http.client
import os
import random
import re
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from tests.deploy import image
from tests.deploy.helm import NAMESPACE, Manifests
from tests.docs.pages import ROOT
from tests.support.jvm.process import PATIENCE_S, free_port
from tests.support.load_balancer import LoadBalancer
from turnout.client.admin import AdminClient
from turnout.client.credentials import NO_CREDENTIALS
from turnout.testing import wait_until
from turnout.testing.process_group import ProcessGroup

_NETWORK = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))
POD_ADDRESSES = [f"{_NETWORK}.{number}" for number in range(1, 4)]


class Pod:
    """One member of the StatefulSet, over all its replacements. It keeps its volume, and its log."""

    def __init__(self, release, ordinal):
        self._release, self.address = release, POD_ADDRESSES[ordinal]
        self.name = f"{release.manifests.stateful_set['metadata']['name']}-{ordinal}"
        self._folder = release.folder / self.name
        self._folder.mkdir(parents=True)
        self._process, self.manifests = None, release.manifests
        self.is_endpoint = False
        """Whether Services send it clients: from its first readiness until it begins to terminate."""

    @property
    def log(self):
        return (self._folder / "log").read_text()

    @property
    def running(self):
        return self._process.poll() is None

    def port(self, name):
        return next(each["containerPort"] for each in self.manifests.container["ports"] if each["name"] == name)

    def launch(self):
        self.manifests = self._release.manifests
        for mount in self.manifests.container["volumeMounts"]:
            self._mount(mount)
        with (self._folder / "log").open("ab") as log:
            command = image.command(self.manifests.container["args"])
            self._process = self._release.group.spawn(command, stdout=log, stderr=log, **self._in_container())

    def wait_until_ready(self):
        wait_until(lambda: not self.running or (self.passes("startup") and self.passes("readiness")), PATIENCE_S)
        assert self.running, self.log
        self.is_endpoint = True

    def passes(self, kind):
        """As the kubelet probes: by the pod's address, with no credentials and no check of a certificate."""
        probe = self.manifests.container[f"{kind}Probe"]
        get = probe["httpGet"]
        where = {"host": self.address, "port": self.port(get["port"]), "timeout": probe["timeoutSeconds"]}
        if get["scheme"] == "HTTPS":
            connection = http.client.HTTPSConnection(**where, context=ssl._create_unverified_context())
        else:
            connection = http.client.HTTPConnection(**where)
        with closing(connection):
            try:
                connection.request("GET", get["path"], headers={"User-Agent": "kube-probe/1.34"})
                return connection.getresponse().status == 200
            except OSError:
                return False

    def terminate(self):
        """It must end by itself, and well, within its grace period."""
        self.is_endpoint = False
        self.run(*self.manifests.container["lifecycle"]["preStop"]["exec"]["command"])
        self._process.terminate()
        assert self._process.wait(self.manifests.pod["terminationGracePeriodSeconds"]) == 0, self.log

    def kill(self):
        """tini gives the broker a process group of its own, which would outlive the release's."""
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self._process.pid).children() if self._process and self.running else ():
                child.kill()

    def run(self, *command):
        """As `kubectl exec`."""
        done = subprocess.run(command, capture_output=True, text=True, check=False, **self._in_container())
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _mount(self, mount):
        (folder := self._folder / mount["mountPath"].lstrip("/")).mkdir(parents=True, exist_ok=True)
        claims = [each["metadata"] for each in self.manifests.stateful_set["spec"].get("volumeClaimTemplates", ())]
        [volume] = (each for each in self.manifests.pod["volumes"] + claims if each["name"] == mount["name"])
        if volume in claims:
            (folder / "lost+found").mkdir(exist_ok=True)
        elif "secret" in volume:
            secret = self._release.secrets[volume["secret"]["secretName"]]
            for item in volume["secret"].get("items", [{"key": key, "path": key} for key in secret]):
                (file := folder / "..data" / item["path"]).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(secret[item["key"]])
                if not (link := folder / item["path"].partition("/")[0]).exists():  # As the kubelet lays them out.
                    link.symlink_to(f"..data/{link.name}")

    def _in_container(self):
        container, variables = self.manifests.container, image.environment(Path(sys.executable).parent)
        given = {"bindAddress": variables["bindAddress"]}
        for source in container.get("envFrom", ()):
            given |= self._release.config_maps[source["configMapRef"]["name"]]
        for each in container["env"]:
            if "value" in each:
                given[each["name"]] = re.sub(r"\$\((\w+)\)", lambda name: given[name[1]], each["value"])
            else:
                given[each["name"]] = {"metadata.name": self.name}[each["valueFrom"]["fieldRef"]["fieldPath"]]
        variables |= {name: self._on_this_machine(value) for name, value in given.items()}
        code = {"PYTHONPATH": os.environ.get("PYTHONPATH", str(ROOT / "src"))}
        return {"env": variables | code, "cwd": self._on_this_machine(container["workingDir"])}

    def _on_this_machine(self, text):
        mounts = "|".join(re.escape(each["mountPath"]) for each in self.manifests.container["volumeMounts"])
        text = re.sub(rf"(?:^|(?<=://))(?:{mounts})(?=/|$)", lambda path: f"{self._folder}{path[0]}", text)
        subdomain = self.manifests.stateful_set["spec"]["serviceName"]
        return text.replace(f"{self.name}.{subdomain}.{NAMESPACE}.svc.cluster.local", self.address).replace(
            "0.0.0.0", self.address
        )


class Release(ExitStack):
    """The chart's pods, running, behind its Service. `traffic` takes it for a cluster.

    `secrets` and `config_maps` are what the Kubernetes namespace holds already, by name and key.
    """

    def __init__(self, folder, values, secrets=(), config_maps=(), credentials=NO_CREDENTIALS):
        super().__init__()
        self.folder, self.secrets, self.config_maps = folder, dict(secrets), dict(config_maps)
        self.credentials = credentials
        ports = {name: free_port() for name in ("pulsar", "http", "pulsarssl", "https")}
        self._values = {"ports": ports, "shutdown": {"delaySeconds": 1}} | values
        self.manifests = Manifests(self._values)
        self.pods = [Pod(self, ordinal) for ordinal in range(self.manifests.stateful_set["spec"]["replicas"])]

    def __enter__(self):
        with ExitStack() as stack:
            self.group = stack.enter_context(closing(ProcessGroup()))
            stack.callback(lambda: [pod.kill() for pod in self.pods])
            for pod in self.pods:
                pod.launch()
            for pod in self.pods:
                pod.wait_until_ready()
            self.push(stack.pop_all())
        [service] = (each["spec"] for each in self.manifests.of_kind("Service") if "clusterIP" not in each["spec"])
        ports = {each["name"]: each["targetPort"] for each in service["ports"]}
        names = ("pulsarssl", "https") if "https" in ports else ("pulsar", "http")
        self.service_url, self.admin_url = (self.balance(service["selector"], name, ports[name]) for name in names)
        self.admin = AdminClient(self.admin_url, credentials=self.credentials)
        return self

    def balance(self, selector, name, target_port, others=list):
        """The URL of one port of a Service. `others` gives the URLs of its endpoints outside this release."""
        scheme = name.replace("pulsarssl", "pulsar+ssl")

        def endpoints():
            pods = [pod for pod in self.pods if pod.is_endpoint and pod.manifests.is_selected_by(selector)]
            ports = (pod.port(target_port) if isinstance(target_port, str) else target_port for pod in pods)
            return others() + [f"{scheme}://{pod.address}:{port}" for pod, port in zip(pods, ports, strict=True)]

        return self.enter_context(closing(LoadBalancer(scheme, endpoints))).url

    def upgrade(self, values, after_each):
        """A rolling update."""
        self._values |= values
        self.manifests = Manifests(self._values)
        for pod in reversed(self.pods):
            pod.terminate()
            pod.launch()
            pod.wait_until_ready()
            after_each()
