{{- if (.Values.httpRoute).enabled }}
{{- $console := include "sweeper.console" . | fromYaml }}
{{- if not .Values.httpRoute.parentRefs }}
{{- fail "httpRoute.parentRefs must name a Gateway" }}
{{- end -}}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
{{ include "sweeper.metadata" (dict "root" .) }}
  {{- with .Values.httpRoute.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  parentRefs:
    {{- toYaml .Values.httpRoute.parentRefs | nindent 4 }}
  hostnames: [{{ quote $console.host }}]
  rules:
    - matches:
        - path: {type: PathPrefix, value: {{ quote $console.path }}}
      backendRefs:
        - name: {{ include "sweeper.name" . | quote }}
          port: 9464
{{- end }}
