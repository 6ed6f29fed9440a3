{{- $isDeployment := eq .Values.kind "Deployment" }}
{{- $isBridge := .Values.bridge.enabled }}
{{- $isStandby := (.Values.migration).standby }}
{{- $admin := include "postern.adminPort" . | fromJson }}
{{- $scheduling := pick .Values "hostNetwork" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" | deepCopy }}
{{- if and $isStandby .Values.migration.oldPodLabels $isDeployment }}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" .Values.migration.oldPodLabels) }}
{{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := append (dig "affinity" "podAffinity" $key list $scheduling) $term }}
{{- $_ := mergeOverwrite $scheduling (dict "affinity" (dict "podAffinity" (dict $key $terms))) }}
{{- end }}
{{- $surge := dict "maxSurge" 1 "maxUnavailable" 0 }}
{{- if or .Values.hostPorts.enabled .Values.hostNetwork }}{{ $surge = dict "maxSurge" 0 "maxUnavailable" 1 }}{{ end -}}
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
spec:
  {{- if and $isDeployment (not .Values.autoscaling.enabled) }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  minReadySeconds: {{ .Values.minReadySeconds }}
  {{ $isDeployment | ternary "strategy" "updateStrategy" }}:
    {{- .Values.updateStrategy | default (dict "type" "RollingUpdate" "rollingUpdate" $surge) | toYaml | nindent 4 }}
  selector:
    matchLabels:
      {{- include "postern.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "postern.selectorLabels" . | fromYaml) .Values.podLabels (.Values.commonLabels | default dict) | toYaml | nindent 8 }}
      {{- /* A bridge reads its configuration once, so a change must replace the Pods. */}}
      {{- $checksum := dict "checksum/config" (toYaml .Values.bridge.config | sha256sum) }}
      {{- with merge ($isBridge | ternary $checksum dict) .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "postern.serviceAccount" . | quote }}
      # A Service's variables could be taken for flags: both may start with POSTERN_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add (include "postern.drainDelay" .) .Values.drain.timeoutSeconds 5 }}
      securityContext:
        {{- include "postern.podSecurityContext" . | nindent 8 }}
      {{- with .Values.dnsPolicy | default (empty .Values.hostNetwork | ternary "" "ClusterFirstWithHostNet") }}
      dnsPolicy: {{ . }}
      {{- end }}
      {{- with .Values.extraInitContainers }}
      initContainers:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := merge $scheduling (.Values.extraPodSpec | default dict) }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if and $isDeployment (not .Values.topologySpreadConstraints) }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "postern.selectorLabels" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: postern
          image: {{ include "postern.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "postern.args" . | nindent 12 }}
          env:
            {{- /* A flag that was copied from ingress-nginx may have `$(POD_NAMESPACE)`. */}}
            {{- $fields := dict "POSTERN_POD_NAME" "name" "POSTERN_POD_NAMESPACE" "namespace" "POD_NAME" "name" "POD_NAMESPACE" "namespace" }}
            {{- range .Values.extraEnv }}{{ $_ := unset $fields .name }}{{ end }}
            {{- range $name, $field := $fields }}
            - name: {{ $name }}
              valueFrom:
                fieldRef:
                  fieldPath: metadata.{{ $field }}
            {{- end }}
            {{- if (.Values.tracing).endpoint }}
            {{- $tracing := .Values.tracing }}
            {{- $variables := dict
              "OTEL_EXPORTER_OTLP_ENDPOINT" $tracing.endpoint
              "OTEL_EXPORTER_OTLP_PROTOCOL" ($tracing.protocol | default "http/protobuf")
              "OTEL_SERVICE_NAME" ($tracing.serviceName | default "postern")
              "OTEL_TRACES_SAMPLER" (dig "parentBased" true $tracing | ternary "parentbased_traceidratio" "traceidratio")
              "OTEL_TRACES_SAMPLER_ARG" (dig "ratio" 1 $tracing)
            }}
            {{- range .Values.extraEnv }}{{ $_ := unset $variables .name }}{{ end }}
            {{- range $name, $value := $variables }}
            - name: {{ $name }}
              value: {{ quote $value }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- range $name, $port := $isBridge | ternary dict (include "postern.containerPorts" . | fromJson) }}
            - name: {{ $name }}
              containerPort: {{ $port }}
              {{- if and $.Values.hostPorts.enabled (not $.Values.hostNetwork) (not $isStandby) }}
              hostPort: {{ get $.Values.hostPorts $name }}
              {{- end }}
            {{- end }}
            - name: {{ $admin.name }}
              containerPort: {{ $admin.port }}
            {{- with include "postern.webhookPort" . }}
            - name: webhook
              containerPort: {{ . }}
            {{- end }}
            {{- range include "postern.extraPorts" . | fromJsonArray }}
            - {{ pick . "name" "containerPort" "protocol" (empty $isStandby | ternary "hostPort" "") | toJson }}
            {{- end }}
          readinessProbe:
            httpGet:
              path: /readyz
              port: {{ $admin.name }}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: {{ $admin.name }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            {{- if $isBridge }}
            - name: config
              mountPath: /etc/postern
            {{- else }}
            - name: tmp
              mountPath: /tmp
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        {{- if $isBridge }}
        - name: config
          configMap:
            name: {{ include "postern.fullname" . | quote }}
        {{- else }}
        # For request bodies that must be buffered.
        - name: tmp
          emptyDir:
            # Passing the limit evicts the Pod, so postern's own must be reached first.
            sizeLimit: {{ add .Values.spoolMegabytes 64 }}Mi
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
