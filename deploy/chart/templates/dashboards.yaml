{{- if .Values.dashboards.enabled -}}
apiVersion: v1
kind: ConfigMap
{{ include "sweeper.metadata" (dict "root" . "suffix" "-dashboards" "labels" .Values.dashboards.labels) }}
data:
  {{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
  {{- /* Compact, because `kubectl apply` copies it all into an annotation of limited size. */}}
  sweeper-{{ base $path | trimPrefix "sweeper-" }}: {{ $.Files.Get $path | mustFromJson | toRawJson | toJson }}
  {{- end }}
{{- end }}
