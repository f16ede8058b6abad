apiVersion: v1
kind: ConfigMap
{{ include "sweeper.metadata" (dict "root" .) }}
data:
  sweeper.toml: |
    {{- include "sweeper.config" . | nindent 4 }}
