{{- $shards := int .Values.pass.shards }}
{{- $args := .Values.pass.args }}
{{- if gt $shards 1 }}
{{- $args = append $args (printf "--shard=$(JOB_COMPLETION_INDEX)/%d" $shards) }}
{{- end -}}
apiVersion: batch/v1
kind: CronJob
{{ include "sweeper.metadata" (dict "root" . "suffix" "-pass") }}
spec:
  # Only a template for `kubectl create job --from`: suspended, and due on 31 February.
  suspend: true
  schedule: "0 0 31 2 *"
  jobTemplate:
    spec:
      {{- if gt $shards 1 }}
      completionMode: Indexed
      completions: {{ $shards }}
      parallelism: {{ $shards }}
      backoffLimitPerIndex: 0
      {{- else }}
      backoffLimit: 0
      {{- end }}
      template:
        metadata:
          {{- include "sweeper.podMetadata" (dict "root" . "component" "pass") | nindent 10 }}
        spec:
          restartPolicy: Never
          {{- include "sweeper.pod" . | nindent 10 }}
          containers:
            - name: pass
              args: {{ toJson $args }}
              {{- include "sweeper.container" . | nindent 14 }}
