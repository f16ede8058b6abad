{{- define "sweeper.config" -}}
{{- $config := fromToml .Values.config }}
{{- with $config.Error }}
{{- fail (printf "config is not valid TOML: %s" .) }}
{{- end }}
{{- if hasKey $config "state" }}
{{- fail "config must not have [state], which the chart writes: use the values under `state`" }}
{{- end }}
{{- with trim .Values.config }}
{{- printf "%s\n\n" . }}
{{- end -}}
[state]
url = "{{ if .Values.state.urlSecret.name }}${SWEEPER_STATE_URL}{{ else }}sqlite:////var/lib/sweeper/sweeper.db{{ end }}"
{{- range $key, $value := .Values.state.settings }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}

{{/* The key of a file in the ConfigMap, which allows few characters. Takes the file's path. */}}
{{- define "sweeper.fileKey" -}}
{{ regexReplaceAll "[^A-Za-z0-9_.-]" . "_" | trunc 200 }}-{{ sha256sum . | trunc 10 }}
{{- end }}

{{/* Text as a YAML string, byte for byte. Helm deletes "<no value>" from all that it renders. */}}
{{- define "sweeper.text" -}}
{{ quote . | replace "<no value>" `\x3cno value>` }}
{{- end }}

{{- define "sweeper.checkFiles" -}}
{{- $size := len .Values.config }}
{{- range $folder, $files := pick .Values "schemas" "migrations" }}
{{- range $name, $text := $files }}
{{- $size = add $size (len $text) }}
{{- $parts := splitList "/" $name }}
{{- range untilStep 1 (len $parts) 1 }}
{{- $parent := slice $parts 0 . | join "/" }}
{{- if hasKey $files $parent }}
{{- fail (printf "%s: %s is both a file and a folder" $folder $parent) }}
{{- end }}
{{- end }}
{{- if eq $folder "schemas" }}
{{- if not (hasSuffix ".json" (lower $name)) }}
{{- fail (printf "schemas: %s would not be read, since its name does not end in .json" $name) }}
{{- end }}
{{- /* Wrapped, because fromJson takes only an object, and `true` is a schema too. */}}
{{- with (printf `{"schema": %s}` (trimPrefix "\ufeff" $text) | fromJson).Error }}
{{- fail (printf "schemas: %s is not valid JSON: %s" $name .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if gt $size 1048576 }}
{{- fail "config, schemas and migrations are over a ConfigMap's 1 MiB: put the files in the image or on a volume" }}
{{- end }}
{{- end }}

{{- define "sweeper.configData" -}}
sweeper.toml: |
  {{- include "sweeper.config" . | nindent 2 }}
{{- range $folder, $files := pick .Values "schemas" "migrations" }}
{{- range $name, $text := $files }}
{{ include "sweeper.fileKey" (printf "%s/%s" $folder $name) }}: {{ include "sweeper.text" $text }}
{{- end }}
{{- end }}
{{- end }}

{{/* Each content has its own ConfigMap, so that old Pods never see what a new Pod may refuse. */}}
{{- define "sweeper.configSuffix" -}}
-{{ include "sweeper.configData" . | sha256sum | trunc 10 }}
{{- end }}

{{- define "sweeper.configVolume" -}}
name: {{ include "sweeper.name" . }}{{ include "sweeper.configSuffix" . }}
{{- if or .Values.schemas .Values.migrations }}
items:
  - {key: sweeper.toml, path: sweeper.toml}
  {{- range $folder, $files := pick .Values "schemas" "migrations" }}
  {{- range $name, $_ := $files }}
  {{- $path := printf "%s/%s" $folder $name }}
  - key: {{ include "sweeper.fileKey" $path }}
    path: {{ include "sweeper.text" $path }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
