{{- if and (.Values.defaultBackend).enabled (not .Values.bridge.enabled) }}
{{- $backend := .Values.defaultBackend }}
{{- $name := print (include "postern.fullname" .) "-errors" }}
{{- /* With postern's own name, the Services of the proxy would select these Pods. */}}
{{- $selector := dict "app.kubernetes.io/name" "postern-errors" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge dict $selector (include "postern.labels" . | fromYaml) }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: {{ $backend.replicaCount }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge dict $selector .Values.commonLabels | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile:
          type: RuntimeDefault
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: errors
          image: {{ required "defaultBackend.enabled needs defaultBackend.image" $backend.image | quote }}
          env: {{ toJson $backend.extraEnv }}
          ports:
            - name: http
              containerPort: {{ $backend.port }}
          readinessProbe:
            tcpSocket:
              port: http
          resources: {{ toJson $backend.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts: {{ toJson $backend.extraVolumeMounts }}
      volumes: {{ toJson $backend.extraVolumes }}
---
apiVersion: v1
kind: Service
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    {{- toYaml $selector | nindent 4 }}
  ports:
    - name: http
      port: 80
      targetPort: http
{{- end }}
