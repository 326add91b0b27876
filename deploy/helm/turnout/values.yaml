# docs/how-to/kubernetes.md explains how to use these values.

# Where the brokers keep their data.
#   embedded:  one broker, with SQLite and files on a volume.
#   zookeeper: any number of brokers, on the ZooKeeper and bookies named under `zookeeper`.
#   join:      any number of brokers, beside the release of Apache Pulsar's chart named under `pulsar`.
mode: embedded

# The number of brokers. The default is 1 in the mode `embedded`, and 3 in the others.
replicas:

# The default is the name of this release. In the mode `join`, the name is Pulsar's, so leave this empty.
clusterName: ""

image:
  # Build the image from the Dockerfile, push it to your registry, and give its name here.
  repository: turnout
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

# The volume of the mode `embedded`. It must be a block device, and not NFS.
persistence:
  size: 20Gi
  # The default is the Kubernetes cluster's default class.
  storageClass: ""

# For the mode `zookeeper`.
zookeeper:
  # Such as zk:zk-1:2181,zk-2:2181,zk-3:2181/east
  metadataStoreUrl: ""
  # Such as zk+hierarchical://zk-1:2181;zk-2:2181;zk-3:2181/ledgers
  # The default is /ledgers below metadataStoreUrl.
  bookkeeperMetadataServiceUri: ""

# For the mode `join`. Install this chart in the Kubernetes namespace of Pulsar's release.
pulsar:
  # The name of Pulsar's release. The brokers take their settings from its brokers' ConfigMap.
  release: ""
  # These two must be as in Pulsar's values.
  nameOverride: ""
  fullnameOverride: ""
  # Whether the brokers carry the labels of Pulsar's brokers, so that Pulsar's broker Service sends clients to them.
  shareService: false

# In the mode `join`, these must be the ports of Pulsar's brokers.
ports:
  pulsar: 6650
  http: 8080
  pulsarssl: 6651
  https: 8443

tls:
  enabled: false
  # A Secret with tls.crt and tls.key. The certificate must name *.FULLNAME-headless.NAMESPACE.svc.CLUSTER_DOMAIN,
  # and each name by which clients reach the Service.
  secretName: ""
  # A Secret with ca.crt. The default is the Secret above.
  caSecretName: ""
  # Whether the ports without TLS stay open too. In the mode `join` they always do, as on Pulsar's brokers.
  keepPlainPorts: false

# Token authentication.
auth:
  enabled: false
  # Whether tokens are checked with the `public` half of a key pair, or with a `secret` key.
  keyType: public
  # A Secret in which every entry named *.key is a valid key. In the mode `join`, the default is Pulsar's Secret, and
  # only the entry PUBLICKEY or SECRETKEY is used, as in Pulsar's chart.
  keySecretName: ""
  # A Secret whose entry TOKEN holds a superuser's token. In the mode `join`, the default is Pulsar's Secret.
  brokerTokenSecretName: ""
  # The role of that token must be among these. In the mode `join`, the roles are Pulsar's, so leave this empty.
  superUserRoles: []

# Further keys of broker.conf. In a value, $(POD_NAME) stands for the name of the broker's pod.
settings: {}

# Further names by which a browser reaches the console, such as the host of an Ingress.
allowedHosts: []

logFormat: json

shutdown:
  # A broker that is to stop first goes on serving for this long, while the Service stops sending it new clients.
  delaySeconds: 5
  # How long it may then take to hand its bundles over. The pod's grace period follows from both values.
  timeoutSeconds: 60

# A rolling update waits this long after each broker is ready, so that DNS caches have its new address before the next
# broker hands it bundles.
minReadySeconds: 45

probes:
  startup: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 300}
  readiness: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}
  liveness: {periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}

disruptionBudget:
  # There is none for a single broker, or with pulsar.shareService, where Pulsar's own budget covers these pods.
  enabled: true
  maxUnavailable: 1

service:
  annotations: {}

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  rules: false
  # A ConfigMap with the dashboard, labelled for Grafana's sidecar.
  dashboard: false
  # The labels by which your Prometheus selects PodMonitors and rules.
  labels: {}
  interval: 30s
  # With authentication, a Secret whose entry TOKEN holds a superuser's token for Prometheus.
  tokenSecretName: ""

# A broker uses one core. The leading broker also runs Spark's JVM when it copies ledgers, unless pipeline.master
# names a Spark cluster.
resources:
  requests: {cpu: "1", memory: 512Mi}
  limits: {memory: 3Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# Further Secrets to mount, each as {secretName: NAME, mountPath: PATH}.
extraSecrets: []
# Further variables, as in a pod's `env`. Take an object store's keys from a Secret with `valueFrom`.
extraEnv: []

clusterDomain: cluster.local
# The name of the StatefulSet and the Service. The default is the release's name, with `-turnout` added if it lacks that.
fullnameOverride: ""
serviceAccountName: ""
priorityClassName: ""
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
# The default prefers to put each broker on another node.
affinity: {}
topologySpreadConstraints: []
