apiVersion: v1
kind: Service
{{ include "sweeper.metadata" (dict "root" .) }}
spec:
  selector:
    {{- include "sweeper.workerLabels" . | nindent 4 }}
  ports:
    - {name: http, port: 9464, targetPort: http}
