"""Runs Helm on the chart. It never reads the user's kubeconfig, and `template` and `lint` call no cluster."""

import json
import os
import subprocess

import yaml

from tests.docs.pages import ROOT
from tests.support.conda_forge import programs_of

CHART = ROOT / "deploy/helm/turnout"
PAGE = ROOT / "docs/how-to/kubernetes.md"
NAMESPACE = "messaging"


class Refused(Exception):
    """Holds what Helm printed."""


def helm(*arguments, values=None, kubeconfig=os.devnull):
    command = [programs_of("kubernetes-helm", "4.2.0") / "helm", *arguments]
    command += [] if values is None else ["--namespace", NAMESPACE, "--values", "-"]
    environment = os.environ | {"KUBECONFIG": str(kubeconfig)}
    done = subprocess.run(
        command, input=json.dumps(values), env=environment, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


class Manifests:
    """The objects that the chart gives for some values."""

    def __init__(self, values, release="turnout", chart=CHART):
        self.objects = list(filter(None, yaml.safe_load_all(helm("template", release, chart, values=values))))
        [self.stateful_set] = self.of_kind("StatefulSet")
        self.pod_labels = self.stateful_set["spec"]["template"]["metadata"]["labels"]
        self.pod = self.stateful_set["spec"]["template"]["spec"]
        [self.container] = self.pod["containers"]
        self.variables = {each["name"]: each.get("value") for each in self.container["env"]}

    def of_kind(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def is_selected_by(self, selector):
        return selector.items() <= self.pod_labels.items()
