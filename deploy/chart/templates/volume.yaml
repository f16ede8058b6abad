{{- if not .Values.state.urlSecret.name -}}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "sweeper.metadata" (dict "root" .) }}
  annotations:
    # It holds the audit trail and the pauses, which must outlast an uninstall.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.state.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.state.volume.size }}
{{- end }}
