{{- include "turnout.check" . -}}
{{- $secrets := include "turnout.secrets" . | fromYaml -}}
{{- $probePort := include "turnout.probePort" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "turnout.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "turnout.labels" . | nindent 4 }}
spec:
  serviceName: {{ include "turnout.fullname" . }}-headless
  replicas: {{ include "turnout.replicas" . }}
  # No broker needs another in order to start. An update still replaces one at a time.
  podManagementPolicy: Parallel
  minReadySeconds: {{ .Values.minReadySeconds }}
  selector:
    matchLabels: {{- include "turnout.selector" . | nindent 6 }}
  template:
    metadata:
      {{- $labels := include "turnout.selector" . | fromYaml }}
      {{- if .Values.pulsar.shareService }}
      {{- $labels = merge $labels (include "turnout.pulsarSelector" . | fromYaml) }}
      {{- end }}
      labels: {{- merge $labels .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # Kubernetes would add variables for each Service, and some of those, such as SPARK_MASTER_PORT, have a meaning.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # A joined broker has the timeout twice: to hand bundles to Turnout's brokers, and then the rest to Pulsar's.
      # After that it needs some time to close its topics.
      {{- $handover := mul .Values.shutdown.timeoutSeconds (eq .Values.mode "join" | ternary 2 1) }}
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds $handover 30 }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key := list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "topologySpreadConstraints" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "turnout.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: broker
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [broker, --config=/dev/null, --log-format={{ .Values.logFormat }}]
          workingDir: /tmp
          {{- if eq .Values.mode "join" }}
          envFrom:
            - configMapRef: {name: {{ include "turnout.pulsarBroker" . | quote }}}
          {{- end }}
          env: {{- include "turnout.env" . | nindent 12 }}
          ports:
            {{- range $name, $port := include "turnout.ports" . | fromYaml }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          # A broker answers /version once it has started, and asks no store for that. So an outage of ZooKeeper makes
          # brokers unready, and restarts none.
          {{- range $probe, $route := dict "startup" "version" "liveness" "version" "readiness" "ready" }}
          {{ $probe }}Probe:
            httpGet: {path: /admin/v2/brokers/{{ $route }}, port: {{ $probePort }}, scheme: {{ upper $probePort }}}
            {{- get $.Values.probes $probe | toYaml | nindent 12 }}
          {{- end }}
          {{- with .Values.shutdown.delaySeconds }}
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote . }}]}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if eq .Values.mode "embedded" }}
            - {name: data, mountPath: /data}
            {{- end }}
            {{- range $name, $secret := $secrets }}
            - {name: {{ $name }}, mountPath: {{ quote $secret.mountPath }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $name, $secret := $secrets }}
        - name: {{ $name }}
          secret: {{- omit $secret "mountPath" | toYaml | nindent 12 }}
        {{- end }}
  {{- if eq .Values.mode "embedded" }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.persistence.size }}}
  {{- end }}
