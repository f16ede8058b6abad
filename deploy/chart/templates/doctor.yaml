{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "sweeper.name" . }}-doctor
  {{- include "sweeper.podMetadata" (dict "root" . "component" "doctor" "annotations" $hook) | nindent 2 }}
spec:
  restartPolicy: Never
  {{- include "sweeper.pod" . | nindent 2 }}
  containers:
    - name: doctor
      args: [doctor]
      {{- include "sweeper.container" . | nindent 6 }}
