{{/* Refuses values that contradict each other, or that would be ignored. values.schema.json checks each by itself. */}}
{{- define "turnout.check" -}}
{{- include "turnout.checkMode" . -}}
{{- include "turnout.checkSecurity" . -}}
{{- include "turnout.checkSettings" . -}}
{{- $name := include "turnout.fullname" . -}}
{{- /* A StatefulSet adds 11 characters to its name in a label, which holds 63. */ -}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,50}[a-z0-9])?$" $name) -}}
{{- fail (printf "%q cannot name a Service and a StatefulSet. Set fullnameOverride to at most 52 small letters, digits and hyphens, beginning with a letter" $name) -}}
{{- end -}}
{{- $ports := include "turnout.ports" . | fromYaml | values -}}
{{- if ne (len $ports) (len (uniq $ports)) -}}
{{- fail "two values under ports are the same. Give each port its own number" -}}
{{- end -}}
{{- range $label := list "app.kubernetes.io/name" "app.kubernetes.io/instance" -}}
{{- if hasKey $.Values.podLabels $label -}}
{{- fail (printf "podLabels has %s, by which the chart finds its pods. Remove it" $label) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "turnout.checkMode" -}}
{{- $mode := .Values.mode -}}
{{- if and (eq $mode "embedded") (gt (include "turnout.replicas" . | int) 1) -}}
{{- fail "replicas is above 1, but the mode embedded has one broker, since its stores are on one pod's volume. For more brokers, use the mode zookeeper" -}}
{{- end -}}
{{- range $section, $itsMode := dict "zookeeper" "zookeeper" "pulsar" "join" -}}
{{- range $key, $value := get $.Values $section -}}
{{- if and $value (ne $mode $itsMode) -}}
{{- fail (printf "%s.%s is set, but the mode is %s, which does not use it. Set mode=%s, or remove the value" $section $key $mode $itsMode) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if and .Values.persistence.storageClass (ne $mode "embedded") -}}
{{- fail (printf "persistence.storageClass is set, but brokers have no volume in the mode %s. Remove the value" $mode) -}}
{{- end -}}
{{- if and (eq $mode "zookeeper") (not .Values.zookeeper.metadataStoreUrl) -}}
{{- fail "the mode zookeeper needs zookeeper.metadataStoreUrl, such as zk:zk-1:2181,zk-2:2181,zk-3:2181/east" -}}
{{- end -}}
{{- if eq $mode "join" -}}
{{- if not .Values.pulsar.release -}}
{{- fail "the mode join needs pulsar.release, the name of Apache Pulsar's release in this namespace. `helm list` shows it" -}}
{{- end -}}
{{- if or .Values.clusterName .Values.auth.superUserRoles -}}
{{- fail "in the mode join, clusterName and auth.superUserRoles come from Pulsar's release. Leave both empty" -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "turnout.checkSecurity" -}}
{{- with .Values.tls -}}
{{- if and .enabled (not .secretName) -}}
{{- fail (printf "tls.enabled needs tls.secretName, a Secret whose certificate names *.%s" (include "turnout.podDomain" $)) -}}
{{- else if and (not .enabled) (or .secretName .caSecretName) -}}
{{- fail "a Secret is named under tls, but tls.enabled is false, so the brokers would serve no TLS. Set tls.enabled=true, or remove the name" -}}
{{- end -}}
{{- end -}}
{{- with .Values.auth -}}
{{- if and .enabled (ne $.Values.mode "join") (not (and .keySecretName .brokerTokenSecretName .superUserRoles)) -}}
{{- fail "auth.enabled needs auth.keySecretName, auth.brokerTokenSecretName, and auth.superUserRoles with the role of that token" -}}
{{- else if and (not .enabled) (or .keySecretName .brokerTokenSecretName .superUserRoles) -}}
{{- fail "a Secret or a role is named under auth, but auth.enabled is false, so the brokers would admit everyone. Set auth.enabled=true, or remove those values" -}}
{{- end -}}
{{- end -}}
{{- $areMetricsOpen := get .Values.settings "authenticateMetricsEndpoint" | toString | lower | eq "false" -}}
{{- if and .Values.monitoring.podMonitor .Values.auth.enabled (not .Values.monitoring.tokenSecretName) (not $areMetricsOpen) -}}
{{- fail "with auth.enabled, Prometheus needs a superuser's token. Set monitoring.tokenSecretName, or settings.authenticateMetricsEndpoint=false" -}}
{{- end -}}
{{- if get .Values.settings "tlsRequireTrustedClientCertOnConnect" | toString | lower | eq "true" -}}
{{- if eq (include "turnout.probePort" .) "https" -}}
{{- fail "settings.tlsRequireTrustedClientCertOnConnect would refuse the probes, which have no certificate. Set tls.keepPlainPorts=true, so that they use the plain web port" -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "turnout.checkSettings" -}}
{{- $instead := dict
  "advertisedaddress" "clusterDomain, or settings.advertisedListeners for clients outside Kubernetes"
  "clustername" "clusterName"
  "metadatastoreurl" "mode and zookeeper.metadataStoreUrl"
  "bookkeepermetadataserviceuri" "mode and zookeeper.bookkeeperMetadataServiceUri"
  "takeover.join" "mode=join"
  "brokerserviceport" "ports.pulsar"
  "webserviceport" "ports.http"
  "brokerserviceporttls" "tls.enabled and ports.pulsarssl"
  "webserviceporttls" "tls.enabled and ports.https"
  "webserviceallowedhosts" "allowedHosts"
  "brokershutdowntimeoutms" "shutdown.timeoutSeconds, which also sets the pod's grace period"
-}}
{{- if .Values.auth.enabled -}}
{{- $_ := set $instead "authenticationenabled" "auth.enabled" -}}
{{- $_ := set $instead "superuserroles" "auth.superUserRoles" -}}
{{- end -}}
{{- range $key, $value := .Values.settings -}}
{{- with get $instead (lower $key) -}}
{{- fail (printf "settings.%s is set by the chart. Use %s" $key .) -}}
{{- end -}}
{{- if hasPrefix "PULSAR_PREFIX_" $key -}}
{{- fail (printf "settings.%s has a prefix, which the chart adds by itself. Write the key without PULSAR_PREFIX_" $key) -}}
{{- end -}}
{{- $isSecret := regexMatch "(?i)(password|secret|secret\\.key)$" $key -}}
{{- if regexMatch "(?i)^(tokenSecretKey|basicAuthConf|brokerClientAuthenticationParameters)$" $key -}}
{{- /* A list of keys may begin with a file, and go on with a key itself. */ -}}
{{- $isSecret = or (not (regexMatch "^(file:|env:|/|tlsCertFile:)" (toString $value))) (regexMatch ",\\s*data:" (toString $value)) -}}
{{- end -}}
{{- if and $isSecret (kindIs "bool" $value | not) $value -}}
{{- fail (printf "settings.%s would show a secret to everyone who can read the pod. Put it into a Secret, and either mount that with extraSecrets and name its file, or take the variable PULSAR_PREFIX_%s from it in extraEnv" $key $key) -}}
{{- end -}}
{{- end -}}
{{- $seen := dict -}}
{{- range include "turnout.env" . | fromYamlArray -}}
{{- if hasKey $seen .name -}}
{{- fail (printf "extraEnv has %s, which is set already. Remove it there" .name) -}}
{{- end -}}
{{- $_ := set $seen .name true -}}
{{- end -}}
{{- end -}}
