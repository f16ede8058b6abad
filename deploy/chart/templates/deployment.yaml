{{- $sqlite := not .Values.state.urlSecret.name }}
{{- if and $sqlite (gt (int .Values.replicas) 1) }}
{{- fail "several replicas cannot share SQLite: set state.urlSecret.name to a Secret with a PostgreSQL URL" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "sweeper.metadata" (dict "root" .) }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    # An old Pod stops only once a new one is ready, which one with a broken config never is.
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "sweeper.workerLabels" . | nindent 6 }}
  template:
    metadata:
      {{- include "sweeper.podMetadata" (dict "root" . "component" "worker") | nindent 6 }}
    spec:
      {{- include "sweeper.pod" . | nindent 6 }}
      {{- $workers := dict "matchLabels" (include "sweeper.workerLabels" . | fromYaml) }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ set (deepCopy .) "labelSelector" (.labelSelector | default $workers) | toJson }}
        {{- end }}
      {{- end }}
      containers:
        - name: worker
          args: [worker, --listen, "0.0.0.0:9464"]
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          {{- include "sweeper.container" . | nindent 10 }}
