{{/* Short enough that NAME-pass fits a CronJob's 52 characters. */}}
{{- define "sweeper.name" -}}
{{- $name := ternary .Release.Name (printf "%s-sweeper" .Release.Name) (contains "sweeper" .Release.Name) -}}
{{- $name | trunc 47 | trimSuffix "-" -}}
{{- end }}

{{- define "sweeper.labels" -}}
app.kubernetes.io/name: sweeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sweeper.workerLabels" -}}
{{ include "sweeper.labels" . }}
app.kubernetes.io/component: worker
{{- end }}

{{/* Takes a dict of `root`, and perhaps a `suffix` for the name and more `labels`. */}}
{{- define "sweeper.metadata" -}}
metadata:
  name: {{ include "sweeper.name" .root }}{{ .suffix }}
  labels:
    {{- merge (include "sweeper.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
{{- end }}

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

{{/* What the Pods of workers and of one-off passes have in common. */}}
{{- define "sweeper.pod" -}}
# Service links would set variables such as SWEEPER_PORT.
enableServiceLinks: false
automountServiceAccountToken: false
terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- range $key, $value := pick .Values "imagePullSecrets" "serviceAccountName" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
volumes:
  - name: config
    configMap:
      name: {{ include "sweeper.name" . }}
  - name: tmp
    emptyDir: {}
  {{- if not .Values.state.urlSecret.name }}
  - name: state
    persistentVolumeClaim:
      claimName: {{ include "sweeper.name" . }}
  {{- end }}
  {{- with .Values.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "sweeper.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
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
