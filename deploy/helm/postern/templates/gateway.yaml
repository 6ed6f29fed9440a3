{{- $create := .Values.gatewayClass.create }}
{{- if eq (toString $create) "auto" }}
{{- $create = or .Values.gateway.enabled (.Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/GatewayClass") }}
{{- end }}
{{- if and .Values.gatewayAPI.enabled $create (not .Values.bridge.enabled) }}
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ include "postern.gatewayClass" . | quote }}
  labels:
    {{- include "postern.labels" . | nindent 4 }}
spec:
  controllerName: {{ include "postern.gatewayController" . | quote }}
{{- end }}

{{- if .Values.gateway.enabled }}
{{- if not .Values.gatewayAPI.enabled }}{{ fail "gateway.enabled needs gatewayAPI.enabled" }}{{ end }}
{{- $gateway := .Values.gateway }}
{{- $ports := include "postern.publicPorts" . | fromJson }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
  {{- with $gateway.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  gatewayClassName: {{ include "postern.gatewayClass" . | quote }}
  allowedListeners:
    namespaces:
      {{- toYaml $gateway.listenerSetsFrom | nindent 6 }}
  listeners:
    {{- range $name := empty $gateway.certificates | ternary (list "http") (list "http" "https") }}
    - name: {{ $name }}
      protocol: {{ upper $name }}
      port: {{ get $ports $name | int }}
      {{- with $gateway.hostname }}
      hostname: {{ quote . }}
      {{- end }}
      allowedRoutes:
        namespaces:
          {{- toYaml $gateway.routesFrom | nindent 10 }}
      {{- if eq $name "https" }}
      tls:
        certificateRefs:
          {{- range $gateway.certificates }}
          - name: {{ quote . }}
          {{- end }}
      {{- end }}
    {{- end }}
{{- end }}
