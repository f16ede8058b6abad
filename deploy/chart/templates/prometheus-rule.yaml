{{- if .Values.prometheusRule.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "sweeper.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec:
  {{- .Files.Get "alerts.yml" | required "the chart's link to alerts.yml is broken" | nindent 2 }}
{{- end }}
