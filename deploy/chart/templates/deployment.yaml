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
    type: {{ ternary "Recreate" "RollingUpdate" $sqlite }}
  selector:
    matchLabels:
      {{- include "sweeper.workerLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sweeper.workerLabels" . | nindent 8 }}
      annotations:
        {{- $checksum := dict "checksum/config" (include "sweeper.config" . | sha256sum) }}
        {{- merge $checksum .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "sweeper.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "sweeper.workerLabels" . | nindent 14 }}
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
