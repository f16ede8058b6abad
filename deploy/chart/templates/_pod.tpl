{{/* Takes a dict of `root`, `component` and perhaps more `annotations`. */}}
{{- define "sweeper.podMetadata" -}}
{{- $labels := set (include "sweeper.labels" .root | fromYaml) "app.kubernetes.io/component" .component }}
{{- range $key, $value := .root.Values.podLabels }}
{{- if hasKey $labels $key }}
{{- fail (printf "podLabels must not have %s, by which the chart selects its Pods" $key) }}
{{- end }}
{{- $_ := set $labels $key $value }}
{{- end -}}
labels:
  {{- toYaml $labels | nindent 2 }}
{{- with merge (dict) (.annotations | default dict) (.root.Values.podAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What the Pods of workers, of one-off passes and of `helm test` have in common. */}}
{{- define "sweeper.pod" -}}
# Service links would set variables such as SWEEPER_PORT.
enableServiceLinks: false
automountServiceAccountToken: false
terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
securityContext:
  {{- include "sweeper.podSecurityContext" . | nindent 2 }}
{{- range $key, $value := pick .Values "imagePullSecrets" "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- with include "sweeper.affinity" . | fromYaml }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumes:
  - name: config
    configMap:
      {{- include "sweeper.configVolume" . | nindent 6 }}
  - name: tmp
    emptyDir: {}
  {{- if not .Values.state.urlSecret.name }}
  - name: state
    persistentVolumeClaim:
      claimName: {{ include "sweeper.name" . | quote }}
  {{- end }}
  {{- with .Values.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.extraContainers }}
# Native sidecars outlive the last batch, and do not keep a Job from ending.
initContainers:
  {{- range . }}
  {{- set (deepCopy .) "restartPolicy" "Always" | list | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "sweeper.podSecurityContext" -}}
{{- $context := dict "runAsNonRoot" true "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- range $key, $value := .Values.podSecurityContext }}
{{- if not (kindIs "invalid" $value) }}
{{- $_ := set $context $key $value }}
{{- end }}
{{- end }}
{{- toYaml $context }}
{{- end }}

{{/* SQLite can be shared only on one node. The first Pod matches its own term, so it goes anywhere. */}}
{{- define "sweeper.affinity" -}}
{{- $affinity := .Values.affinity | default dict | deepCopy }}
{{- if not .Values.state.urlSecret.name }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- if dig "podAffinity" $required list $affinity }}
{{- fail "with SQLite the Pods must share a node, and no Pod could meet a second required podAffinity: make yours preferred, or set state.urlSecret.name" }}
{{- end }}
{{- $selector := dict "matchLabels" (include "sweeper.labels" . | fromYaml) }}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $selector }}
{{- $_ := set $affinity "podAffinity" (set ($affinity.podAffinity | default dict) $required (list $term)) }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}

{{/* Each mount, with a "!" before those that end with the Pod. The sweeper checks its paths by it. */}}
{{- define "sweeper.persistentPaths" -}}
{{- $persistent := dict }}
{{- range .Values.volumes }}
{{- if omit . "name" "emptyDir" "ephemeral" "configMap" "secret" "downwardAPI" "projected" "image" "gitRepo" | values | compact }}
{{- $_ := set $persistent .name true }}
{{- end }}
{{- end }}
{{- $paths := list "!/tmp" }}
{{- if not .Values.state.urlSecret.name }}
{{- $_ := set $persistent "state" true }}
{{- $paths = append $paths "/var/lib/sweeper" }}
{{- end }}
{{- range .Values.volumeMounts }}
{{- $paths = append $paths (print (ternary "" "!" (hasKey $persistent .name)) (clean (print "/" .mountPath))) }}
{{- end }}
{{- join ":" $paths }}
{{- end }}

{{- define "sweeper.container" -}}
{{- with .Values.image.digest -}}
image: "{{ $.Values.image.repository }}@{{ . }}"
{{- else -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
{{- end }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml .Values.resources | nindent 2 }}
env:
  - name: SWEEPER_CONFIG
    value: /etc/sweeper/sweeper.toml
  - name: SWEEPER_PERSISTENT_PATHS
    value: {{ include "sweeper.persistentPaths" . | quote }}
  {{- if .Values.state.urlSecret.name }}
  - name: SWEEPER_STATE_URL
    valueFrom:
      secretKeyRef:
        {{- toYaml .Values.state.urlSecret | nindent 8 }}
  {{- end }}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.envFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumeMounts:
  - {name: config, mountPath: /etc/sweeper, readOnly: true}
  - {name: tmp, mountPath: /tmp}
  {{- if not .Values.state.urlSecret.name }}
  - {name: state, mountPath: /var/lib/sweeper}
  {{- end }}
  {{- with .Values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
