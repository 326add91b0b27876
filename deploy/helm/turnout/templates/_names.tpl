{{/* The names and labels of this release's objects, and of those that Apache Pulsar's chart makes. */}}

{{- define "turnout.fullname" -}}
{{- .Values.fullnameOverride | default (ternary .Release.Name (print .Release.Name "-turnout") (contains "turnout" .Release.Name)) -}}
{{- end -}}

{{/* Each pod's name in DNS is its own name, a dot, and this. */}}
{{- define "turnout.podDomain" -}}
{{- include "turnout.fullname" . }}-headless.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain -}}
{{- end -}}

{{- define "turnout.replicas" -}}
{{- kindIs "invalid" .Values.replicas | ternary (eq .Values.mode "embedded" | ternary 1 3) .Values.replicas | int -}}
{{- end -}}

{{- define "turnout.selector" -}}
app.kubernetes.io/name: turnout
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "turnout.labels" -}}
{{ include "turnout.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* The name of both the Service and the ConfigMap of Pulsar's brokers. */}}
{{- define "turnout.pulsarBroker" -}}
{{- with .Values.pulsar -}}
{{- $app := .nameOverride | default "pulsar" -}}
{{- $derived := contains $app .release | ternary .release (print .release "-" $app) -}}
{{- .fullnameOverride | default $derived | trunc 63 | trimSuffix "-" }}-broker
{{- end -}}
{{- end -}}

{{/* The labels by which that Service selects its pods. */}}
{{- define "turnout.pulsarSelector" -}}
app: {{ .Values.pulsar.nameOverride | default "pulsar" | quote }}
release: {{ .Values.pulsar.release | quote }}
component: broker
{{- end -}}

{{/* The open ports, by name, as YAML. */}}
{{- define "turnout.ports" -}}
{{- if or (not .Values.tls.enabled) .Values.tls.keepPlainPorts (eq .Values.mode "join") }}
pulsar: {{ .Values.ports.pulsar }}
http: {{ .Values.ports.http }}
{{- end }}
{{- if .Values.tls.enabled }}
pulsarssl: {{ .Values.ports.pulsarssl }}
https: {{ .Values.ports.https }}
{{- end }}
{{- end -}}

{{/* The name of the port that probes use. */}}
{{- define "turnout.probePort" -}}
{{- hasKey (include "turnout.ports" . | fromYaml) "http" | ternary "http" "https" -}}
{{- end -}}

{{/* The name of the port that Prometheus and `turnout admin` use. They send a token, so they use TLS if there is any. */}}
{{- define "turnout.adminPort" -}}
{{- .Values.tls.enabled | ternary "https" "http" -}}
{{- end -}}
