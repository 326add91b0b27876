# The address in clients' service URLs. It leads to any ready broker, which sends the client on to a topic's owner.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "turnout.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "turnout.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector: {{- include "turnout.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := include "turnout.ports" . | fromYaml }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
---
# Gives each broker the name that it advertises.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "turnout.fullname" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "turnout.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A broker is given bundles before its first probe, and still serves them while it stops. Without this, its name
  # would not resolve at either time.
  publishNotReadyAddresses: true
  selector: {{- include "turnout.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := include "turnout.ports" . | fromYaml }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
