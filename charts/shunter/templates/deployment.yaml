{{- $annotations := deepCopy .Values.podAnnotations }}
{{- if .Values.metrics.scrapeAnnotations }}
{{- $_ := merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" "prometheus.io/path" "/metrics") }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "shunter.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shunter.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # A standby with warm caches exists before the leader is stopped.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "shunter.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "shunter.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "shunter.serviceAccount" . | quote }}
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: shunter
          image: {{ include "shunter.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- include "shunter.arguments" . | nindent 12 }}
          env:
            - name: MY_POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
            {{- if .Values.statusServer.enabled }}
            - {name: status, containerPort: 10443}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        # Python loads a TLS key only from a file. In memory, the key never reaches the node's disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- toYaml (dict $field $value) | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "shunter.selectorLabels" . | nindent 14 }}
        {{- end }}
{{- /* With one replica, a budget would protect nothing. */}}
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "shunter.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shunter.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "shunter.selectorLabels" . | nindent 6 }}
{{- end }}
