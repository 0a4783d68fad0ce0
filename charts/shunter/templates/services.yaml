apiVersion: v1
kind: Service
metadata:
  name: {{ include "shunter.fullname" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "shunter.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  selector: {{- include "shunter.selectorLabels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if .Values.statusServer.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "shunter.statusService" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "shunter.labels" . | nindent 4 }}
    app.kubernetes.io/component: status-server
spec:
  selector: {{- include "shunter.selectorLabels" . | nindent 4 }}
  ports:
    - {name: https, port: 10443, targetPort: status}
{{- end }}
