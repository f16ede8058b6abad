{{/* Short enough that NAME-pass fits a CronJob's 52 characters. */}}
{{- define "sweeper.name" -}}
{{- $app := .Values.nameOverride | default "sweeper" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name $app) (contains $app .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 47 | trimSuffix "-" -}}
{{- end }}

{{- define "sweeper.labels" -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default "sweeper" | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sweeper.workerLabels" -}}
{{ include "sweeper.labels" . }}
app.kubernetes.io/component: worker
{{- end }}

{{/* Takes a dict of `root`, and perhaps a `suffix` for the name and more `labels`. */}}
{{- define "sweeper.metadata" -}}
metadata:
  name: {{ print (include "sweeper.name" .root) (.suffix | default "") | quote }}
  labels:
    {{- merge (include "sweeper.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
{{- end }}

{{/* This release's running workers, each with its `app` and its `volumes` by name. Empty offline. */}}
{{- define "sweeper.running" -}}
{{- $pods := list }}
{{- range (lookup "apps/v1" "ReplicaSet" .Release.Namespace "").items }}
{{- $labels := .spec.template.metadata.labels | default dict }}
{{- $ours := eq (get $labels "app.kubernetes.io/instance") $.Release.Name }}
{{- if and $ours .spec.replicas (contains "SWEEPER_CONFIG" (toJson .spec.template.spec.containers)) }}
{{- $volumes := dict }}
{{- range .spec.template.spec.volumes }}
{{- $_ := set $volumes .name . }}
{{- end }}
{{- $pods = append $pods (dict "app" (get $labels "app.kubernetes.io/name") "volumes" $volumes) }}
{{- end }}
{{- end }}
{{- dict "pods" $pods | toJson }}
{{- end }}

{{/* The host and path of the console, from the config, so that a route cannot disagree with it. */}}
{{- define "sweeper.console" -}}
{{- $url := dig "console" "url" "" (fromToml .Values.config) | toString }}
{{- if not (regexMatch `^(?i)https?://[a-z0-9.-]*[a-z][a-z0-9.-]*(:[0-9]+)?(/[\w~-][\w.~-]*)*/?$` $url) }}
{{- fail "an Ingress or HTTPRoute takes its host and path from the config: give [console] a `url` with a host name and no ${VAR}, such as \"https://ops.example/sweeper\"" }}
{{- end }}
{{- $parts := urlParse $url }}
host: {{ $parts.hostname | lower | quote }}
path: {{ printf "%s/ui" ($parts.path | trimSuffix "/" | trimSuffix "/ui") | quote }}
{{- end }}
