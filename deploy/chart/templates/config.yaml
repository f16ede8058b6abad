{{- include "sweeper.checkFiles" . }}
{{- $suffix := include "sweeper.configSuffix" . -}}
apiVersion: v1
kind: ConfigMap
{{ include "sweeper.metadata" (dict "root" . "suffix" $suffix) }}
  annotations:
    # Argo CD renders offline, so it must be told to keep the old one until the rollout is done.
    argocd.argoproj.io/sync-options: PruneLast=true
data:
  {{- include "sweeper.configData" . | nindent 2 }}

{{- /* Helm deletes what is not rendered, so the ConfigMaps of running workers are, as they stand. */}}
{{- $labels := include "sweeper.labels" . | fromYaml }}
{{- $inUse := list }}
{{- range (include "sweeper.running" . | fromJson).pods }}
{{- if eq .app (get $labels "app.kubernetes.io/name") }}
{{- $inUse = append $inUse (dig "config" "configMap" "name" "" .volumes) }}
{{- end }}
{{- end }}
{{- range without $inUse "" (print (include "sweeper.name" .) $suffix) | uniq | sortAlpha }}
{{- with lookup "v1" "ConfigMap" $.Release.Namespace . }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote .metadata.name }}
  labels: {{ toJson $labels }}
data:
  {{- range $key, $text := .data }}
  {{ quote $key }}: {{ include "sweeper.text" $text }}
  {{- end }}
{{- end }}
{{- end }}
