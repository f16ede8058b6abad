{{- if not .Values.state.urlSecret.name }}
{{- $name := include "sweeper.name" . }}
{{- range (include "sweeper.running" . | fromJson).pods }}
{{- $claim := dig "state" "persistentVolumeClaim" "claimName" $name .volumes }}
{{- if and (ne $claim $name) (not (lookup "v1" "PersistentVolumeClaim" $.Release.Namespace $name)) }}
{{- fail (printf "the name %s would start an empty state, without the pauses and legal holds in the claim %s: set fullnameOverride to %s" $name $claim $claim) }}
{{- end }}
{{- end -}}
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
