{{- $labels := merge (include "turnout.labels" . | fromYaml) .Values.monitoring.labels -}}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "turnout.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "turnout.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ include "turnout.adminPort" . }}
      scheme: {{ include "turnout.adminPort" . }}
      path: /metrics
      interval: {{ .Values.monitoring.interval }}
      # The label `namespace` of a sample is a Pulsar namespace, which the pod's own must not replace.
      honorLabels: true
      relabelings:
        # The alert rules find the brokers by their job.
        - {action: replace, targetLabel: job, replacement: turnout}
        # A pod's address changes with each restart, and its name does not.
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name, __meta_kubernetes_namespace], separator: "."}
      {{- with .Values.monitoring.tokenSecretName }}
      authorization:
        credentials: {name: {{ quote . }}, key: TOKEN}
      {{- end }}
      {{- if .Values.tls.enabled }}
      tlsConfig:
        # Prometheus calls each pod by its address, and every pod has the same certificate.
        serverName: {{ include "turnout.fullname" . }}-0.{{ include "turnout.podDomain" . }}
        ca:
          secret: {name: {{ .Values.tls.caSecretName | default .Values.tls.secretName | quote }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "turnout.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yml" | required "files/alerts.yml is missing. It is a link to deploy/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "turnout.fullname" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict "grafana_dashboard" "1") $labels | toYaml | nindent 4 }}
data:
  turnout.json: {{ .Files.Get "files/dashboard.json" | required "files/dashboard.json is missing. It is a link to deploy/dashboard.json" | quote }}
{{- end }}
