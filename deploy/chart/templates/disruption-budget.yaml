{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "sweeper.metadata" (dict "root" .) }}
spec:
  maxUnavailable: 1
  # Workers are unready while the state is down, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sweeper.workerLabels" . | nindent 6 }}
{{- end }}
