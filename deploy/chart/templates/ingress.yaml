{{- if (.Values.ingress).enabled }}
{{- $console := include "sweeper.console" . | fromYaml -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "sweeper.metadata" (dict "root" .) }}
  {{- with .Values.ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $console.host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $console.host }}
      http:
        paths:
          - path: {{ quote $console.path }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "sweeper.name" . | quote }}
                port: {name: http}
{{- end }}
