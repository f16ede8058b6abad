# Objects are named RELEASE-sweeper. The first replaces "sweeper", in labels too; the second, all of it.
nameOverride: ""
fullnameOverride: ""

image:
  repository: sweeper
  tag: "" # by default the chart's appVersion
  digest: "" # sha256:..., which takes the place of the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs a PostgreSQL state.
replicas: 1

# The text of sweeper.toml, without [state]. It is stored in a ConfigMap, so write each secret as
# ${VAR}. Its folder is read-only, so give SQLite databases absolute paths. A folder sink must be on
# a persistent volume.
config: ""

# The text of each file, by its name, which may have folders. They are put beside sweeper.toml, so
# the config says schemas = "schemas" and folder = "migrations".
schemas: {}
migrations: {}

state:
  # A Secret that holds a PostgreSQL URL. Without one, the state is SQLite on a volume.
  urlSecret:
    name: ""
    key: url
  volume:
    size: 1Gi
    storageClass: "" # by default the cluster's
  # The other keys of [state], such as {lease: 30s, keep_runs: 30d}.
  settings: {}

# These four have the form that they have in a Pod, and apply to one-off passes too.
env: []
envFrom: []
volumes: []
volumeMounts: []

# Containers such as a database proxy. In every Pod they start before the sweeper and stop after it.
extraContainers: []

# A stopping worker finishes its batch. Keep this above the longest that one can take.
terminationGracePeriodSeconds: 180

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

serviceAccountName: "" # an existing one, as for a cloud's workload identity
podAnnotations: {}
podLabels: {}
# Added to runAsNonRoot and the default seccomp profile. On OpenShift, which picks the ids, set it to null.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# For workers. One with no labelSelector gets theirs.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}

# What `kubectl create job --from=cronjob/RELEASE-pass` runs.
pass:
  args: [run, --all, --wait]
  # More than one makes it an Indexed Job, with a Pod for each shard.
  shards: 1

# Either leads to the console alone. Its host and path are those of `url` in the config's [console].
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: "" # the name of a Secret with the host's certificate
httpRoute:
  enabled: false
  annotations: {}
  parentRefs: [] # Gateways, as in [{name: public, namespace: gateways}]

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
# These two serve every installation, so enable them in one release only.
prometheusRule:
  enabled: false
  labels: {}
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
podDisruptionBudget:
  enabled: false
networkPolicy:
  enabled: false
  from: [] # who may reach the metrics, the API and the console; if empty, nobody
  egress: [] # rules for where the Pods may connect; if empty, anywhere
