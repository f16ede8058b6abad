image:
  repository: sweeper
  tag: "" # by default the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs a PostgreSQL state.
replicas: 1

# The text of sweeper.toml, without [state]. It is stored in a ConfigMap, so write each secret as
# ${VAR}. Its folder is read-only, so give sinks and SQLite databases absolute paths.
config: ""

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

# A stopping worker finishes its batch. Keep this above the longest that one can take.
terminationGracePeriodSeconds: 180

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

serviceAccountName: "" # an existing one, as for a cloud's workload identity
podAnnotations: {}
nodeSelector: {}
tolerations: []

# What `kubectl create job --from=cronjob/RELEASE-pass` runs.
pass:
  args: [run, --all, --wait]
  # More than one makes it an Indexed Job, with a Pod for each shard.
  shards: 1

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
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
  from: [] # who may reach the metrics and the API; if empty, nobody
  egress: [] # rules for where the Pods may connect; if empty, anywhere
