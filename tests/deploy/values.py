"""Values for the chart, to be combined."""

ON_ZOOKEEPER = {"mode": "zookeeper", "zookeeper": {"metadataStoreUrl": "zk:zk:2181/east"}}
JOINING = {"mode": "join", "pulsar": {"release": "east"}}
TLS = {"tls": {"enabled": True, "secretName": "certificate"}}
AUTH = {"auth": {"enabled": True, "keySecretName": "key", "brokerTokenSecretName": "token", "superUserRoles": ["a"]}}
MONITORING = {"monitoring": {"podMonitor": True, "rules": True, "dashboard": True, "tokenSecretName": "scraper"}}
PLACED = {
    "image": {"pullSecrets": ["login"]},
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"key": "brokers", "operator": "Exists"}],
    "podLabels": {"team": "a"},
    "podAnnotations": {"note": "a: b"},
    "extraSecrets": [{"secretName": "jaas", "mountPath": "/jaas"}],
    "extraEnv": [{"name": "AWS_SECRET_ACCESS_KEY", "valueFrom": {"secretKeyRef": {"name": "s3", "key": "secret"}}}],
}
EACH_MODE = {"embedded": {}, "zookeeper": ON_ZOOKEEPER | TLS | AUTH | MONITORING | PLACED, "join": JOINING}
