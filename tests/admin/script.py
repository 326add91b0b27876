"""Plays one script of admin calls against a cluster named `home`, Apache Pulsar or Turnout, and notes each answer."""

import http.client
import json
import re
from pathlib import Path
from string import Template
from typing import NamedTuple
from urllib.parse import urlsplit

import pulsar

from tests.support.credentials import ROOT
from turnout.model.policy_table import POLICIES

CLUSTER = "home"
_CALL = re.compile(r"(?:(\w+): )?([A-Z]+) ?(\S*) ?(.*)")
_RATE = {"dispatchThrottlingRateInMsg": 100, "dispatchThrottlingRateInByte": 100_000, "ratePeriodInSecond": 1}
_QUORUMS = {"bookkeeperEnsemble": 2, "bookkeeperWriteQuorum": 2, "bookkeeperAckQuorum": 1}
_IDLE = {"inactiveTopicDeleteMode": "delete_when_no_subscriptions", "maxInactiveDurationSeconds": 3600}
_SAMPLES = {
    "retention": ({"retentionTimeInMinutes": 60, "retentionSizeInMB": 100}, {"retentionTimeInMinutes": -2}),
    "persistence": (_QUORUMS, _QUORUMS | {"bookkeeperAckQuorum": 3}),
    "auto_creation": (
        {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 2},
        {"allowAutoTopicCreation": True, "topicType": "partitioned"},
    ),
    "schema_strategy": ("BACKWARD", "SIDEWAYS"),
    "publish_rate": ({"publishThrottlingRateInMsg": 100, "publishThrottlingRateInByte": 100_000}, [1]),
    "dispatch_rate": (_RATE, [1]),
    "subscription_rate": (_RATE, [1]),
    "replicator_rate": (_RATE, [1]),
    "subscribe_rate": ({"subscribeThrottlingRatePerConsumer": 100, "ratePeriodInSecond": 30}, [1]),
    "auto_update_strategy": ("Backward", "Sideways"),
    "inactivity": (_IDLE | {"deleteWhileInactive": False}, _IDLE | {"inactiveTopicDeleteMode": "whenever"}),
    "delays": ({"active": True, "tickTime": 1000}, [1]),
    "auto_subscription": ({"allowAutoSubscriptionCreation": True}, [1]),
    "subscription_types": (["Shared", "Failover"], ["Sometimes"]),
    int: (1000, -5),
    bool: (True, [1]),
}
"""A good and a bad value, by a policy's name or else by its kind."""
_NAMED_BY_USERS = {"subscriptions", "cursors", "partitions"}
"""Maps whose keys are names, and not fields."""


class Answer(NamedTuple):
    call: str
    """Its method and path."""
    status: int
    keys: list[str]
    """The dotted path of every key in the JSON of a success. For a message, its `X-Pulsar-` headers."""
    text: str


def lines():
    written = Path(__file__).with_suffix(".txt").read_text().splitlines()
    return [line for line in written if line and not line.startswith("#")] + list(_policy_lines())


def _policy_lines():
    for policy in (each for each in POLICIES if each.is_generic):
        good, bad = map(json.dumps, _SAMPLES.get(policy.field) or _SAMPLES[policy.kind])
        levels = [("/namespaces/acme/rules", "/namespaces/acme/none", policy.route, policy.set_method)]
        if policy.topic_route:
            method = policy.topic_set_method or policy.set_method
            levels.append(("/persistent/acme/rules/ruled", "/persistent/acme/rules/absent", policy.topic_route, method))
        for present, absent, route, method in levels:
            path = f"{present}/{route}"
            then = f"?{route}=" if path.endswith(("ruled/messageTTL", "ruled/subscriptionExpirationTime")) else " "
            yield from (f"GET {path}", f"GET {path}?applied=true", f"{method} {path}{then}{good}", f"GET {path}")
            yield from (f"{method} {path}{then}{bad}", f"DELETE {path}")
            yield from (f"GET {absent}/{route}", f"{method} {absent}/{route}{then}{good}")


def play(service_url, admin_url, vault):
    address = urlsplit(admin_url).netloc
    known, answers, attached = {"broker": address}, [], []
    quiet = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
    client = pulsar.Client(service_url, pulsar.AuthenticationToken(vault.token(ROOT)), logger=quiet)
    try:
        for line in lines():
            role, method, path, body = _CALL.fullmatch(Template(line).safe_substitute(known)).groups()
            if method == "SEND":
                producer = client.create_producer(f"persistent://{path}")
                sent = [producer.send(b"x", {"n": str(n)}, partition_key=f"key-{n}") for n in range(int(body))]
                known["ledger"] = sent[-1].ledger_id()
                producer.close()
            elif method == "ATTACH":
                topic = f"persistent://{path}"
                attached += [client.create_producer(topic), client.subscribe(topic, body)]
                attached[-1].receive(30_000)
            elif method == "DETACH":
                while attached:
                    attached.pop().close()
            else:
                login = {} if role == "anonymous" else {"Authorization": f"Bearer {vault.token(role or ROOT)}"}
                answers.append(Answer(f"{method} {path}", *_ask(address, method, path, body, login)))
    finally:
        client.close()
    return answers


def _ask(address, method, path, body, login):
    """Follows no redirect."""
    connection = http.client.HTTPConnection(address, timeout=60)
    try:
        whole_path = path if path.startswith("/lookup") else f"/admin/v2{path}"
        connection.request(method, whole_path, body or None, {"Content-Type": "application/json", **login})
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
    finally:
        connection.close()
    keys = {name.lower() for name in response.headers if name.lower().startswith("x-pulsar-")}
    if response.status < 300 and text.startswith(("{", "[")) and not path.endswith("/ownedNamespaces"):
        keys |= set(_keys(json.loads(text)))
    return response.status, sorted(keys), text


def _keys(value, prefix="", are_names=False):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, prefix)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if are_names:
                yield from _keys(inner, prefix)
            elif inner is not None:  # Pulsar leaves a null out, and no client tells the two apart.
                yield prefix + key
                yield from _keys(inner, f"{prefix}{key}.", key in _NAMED_BY_USERS)
