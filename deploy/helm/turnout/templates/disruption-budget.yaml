{{- /* Kubernetes never evicts a pod that two budgets select, and Pulsar's selects those that have its labels. */ -}}
{{- if and .Values.disruptionBudget.enabled (gt (include "turnout.replicas" . | int) 1) (not .Values.pulsar.shareService) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "turnout.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "turnout.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "turnout.selector" . | nindent 6 }}
{{- end }}
