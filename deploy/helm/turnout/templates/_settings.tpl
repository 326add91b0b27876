{{/*
The keys of broker.conf that follow from the chart's values, as YAML.

Certificates, keys and tokens are at the paths that Apache Pulsar's chart uses, so that the settings in its ConfigMap
hold in the mode `join`.
*/}}
{{- define "turnout.derivedSettings" -}}
{{- $ports := include "turnout.ports" . | fromYaml -}}
{{- $isJoining := eq .Values.mode "join" -}}
advertisedAddress: $(POD_NAME).{{ include "turnout.podDomain" . }}
brokerServicePort: {{ $ports.pulsar | default -1 }}
webServicePort: {{ $ports.http | default -1 }}
webServiceAllowedHosts: {{ include "turnout.allowedHosts" . | quote }}
brokerShutdownTimeoutMs: {{ mul .Values.shutdown.timeoutSeconds 1000 }}
{{- if $isJoining }}
takeover.join: true
{{- else }}
clusterName: {{ .Values.clusterName | default .Release.Name | quote }}
{{- end }}
{{- if eq .Values.mode "embedded" }}
metadataStoreUrl: sqlite:///data/metadata.db
bookkeeperMetadataServiceUri: file:///data/ledgers
{{- else if eq .Values.mode "zookeeper" }}
{{ toYaml .Values.zookeeper }}
{{- end }}
{{- if .Values.tls.enabled }}
brokerServicePortTls: {{ $ports.pulsarssl }}
webServicePortTls: {{ $ports.https }}
tlsCertificateFilePath: /pulsar/certs/broker/tls.crt
tlsKeyFilePath: /pulsar/certs/broker/tls.key
tlsTrustCertsFilePath: /pulsar/certs/ca/ca.crt
{{- if not $isJoining }}
brokerClientTlsEnabled: true
{{- end }}
{{- end }}
{{- if and .Values.auth.enabled (not $isJoining) }}
authenticationEnabled: true
authenticationProviders: token
authorizationEnabled: true
superUserRoles: {{ join "," .Values.auth.superUserRoles | quote }}
token{{ title .Values.auth.keyType }}Key: file:///pulsar/keys
brokerClientAuthenticationPlugin: token
brokerClientAuthenticationParameters: file:///pulsar/tokens/broker/token
{{- end }}
{{- end -}}

{{/* A broker refuses a browser that calls it by a name that it does not know. */}}
{{- define "turnout.allowedHosts" -}}
{{- $services := list (include "turnout.fullname" .) -}}
{{- if eq .Values.mode "join" -}}
{{- $services = append $services (include "turnout.pulsarBroker" .) -}}
{{- end -}}
{{- $hosts := .Values.allowedHosts -}}
{{- range $services -}}
{{- $inNamespace := print . "." $.Release.Namespace -}}
{{- $hosts = concat $hosts (list . $inNamespace (print $inNamespace ".svc") (print $inNamespace ".svc." $.Values.clusterDomain)) -}}
{{- end -}}
{{- join "," $hosts -}}
{{- end -}}

{{/*
The container's `env`. Settings are variables with the prefix, since only those outrank Pulsar's ConfigMap, and since
Kubernetes expands $(POD_NAME) only here.
*/}}
{{- define "turnout.env" -}}
{{- $host := print "$(POD_NAME)." (include "turnout.podDomain" .) -}}
{{- $ports := include "turnout.ports" . | fromYaml -}}
- name: POD_NAME
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
{{- range $key, $value := mergeOverwrite (include "turnout.derivedSettings" . | fromYaml) .Values.settings }}
- name: PULSAR_PREFIX_{{ $key }}
  {{- /* `quote` alone would write 5242880 as 5.24288e+06. */}}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- /* The rest is for `turnout admin` and `turnout client` under `kubectl exec`. */}}
{{- if .Values.tls.enabled }}
- name: TURNOUT_ADMIN_URL
  value: https://{{ $host }}:{{ $ports.https }}
- name: TURNOUT_SERVICE_URL
  value: pulsar+ssl://{{ $host }}:{{ $ports.pulsarssl }}
- name: TURNOUT_TLS_TRUST_CERT_PATH
  value: /pulsar/certs/ca/ca.crt
{{- else }}
- name: TURNOUT_ADMIN_URL
  value: http://{{ $host }}:{{ $ports.http }}
- name: TURNOUT_SERVICE_URL
  value: pulsar://{{ $host }}:{{ $ports.pulsar }}
{{- end }}
{{- if .Values.auth.enabled }}
- name: TURNOUT_AUTH_PLUGIN
  value: token
- name: TURNOUT_AUTH_PARAMS
  value: file:///pulsar/tokens/broker/token
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* The Secrets to mount, as YAML: each volume's name, with its mountPath, its secretName and perhaps its items. */}}
{{- define "turnout.secrets" -}}
{{- if .Values.tls.enabled }}
certificate:
  mountPath: /pulsar/certs/broker
  secretName: {{ .Values.tls.secretName | quote }}
authority:
  mountPath: /pulsar/certs/ca
  secretName: {{ .Values.tls.caSecretName | default .Values.tls.secretName | quote }}
  items: [{key: ca.crt, path: ca.crt}]
{{- end }}
{{- with .Values.auth }}
{{- if .enabled }}
{{- $pulsarsKey := printf "%s-token-%s-key" $.Values.pulsar.release (eq .keyType "public" | ternary "asymmetric" "symmetric") }}
token-key:
  mountPath: /pulsar/keys
  secretName: {{ .keySecretName | default $pulsarsKey | quote }}
  {{- if eq $.Values.mode "join" }}
  items: [{key: {{ upper .keyType }}KEY, path: token/{{ .keyType }}.key}]
  {{- end }}
broker-token:
  mountPath: /pulsar/tokens
  secretName: {{ .brokerTokenSecretName | default (print $.Values.pulsar.release "-token-broker-admin") | quote }}
  items: [{key: TOKEN, path: broker/token}]
{{- end }}
{{- end }}
{{- range $number, $secret := .Values.extraSecrets }}
extra-{{ $number }}: {{ toJson $secret }}
{{- end }}
{{- end -}}
