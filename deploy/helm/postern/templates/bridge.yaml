{{- define "postern.bridgeFlags" -}}
{{- $admin := int (include "postern.adminPort" . | fromJson).port }}
{{- dict
  "config" "/etc/postern/bridge.yaml"
  "allow-wildcard-hosts" .Values.bridge.allowWildcardHosts
  "configmap" .Values.bridge.nginxConfigMap
  "dialect" .Values.dialect
  "watch-namespace" .Values.watchNamespace
  "election-id" (include "postern.fullname" .)
  "update-status" (.Values.status.enabled | ternary "" "false")
  "log-level" .Values.logLevel
  "admin-addr" (eq $admin 10254 | ternary "" (toString $admin))
  | toJson }}
{{- end }}

{{- define "postern.bridgeClusterRules" }}
- apiGroups: [networking.k8s.io]
  resources: [ingressclasses]
  verbs: [list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [gatewayclasses, gateways]
  verbs: [list, watch]
# Listeners admit routes by their namespace's labels.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- end }}

{{- define "postern.bridgeServedRules" }}
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes]
  verbs: [list, watch]
- apiGroups: [postern.dev]
  resources: [routepolicies]
  verbs: [list, watch]
{{- if .Values.bridge.nginxConfigMap }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch]
{{- end }}
# Also where it may write no route, so that it can say so.
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- if not .Values.bridge.writeNamespaces }}
{{- include "postern.bridgeWriteRules" . }}
{{- end }}
{{- end }}

{{- define "postern.bridgeWriteRules" }}
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes]
  verbs: [create, update, delete]
- apiGroups: [postern.dev]
  resources: [routepolicies]
  verbs: [create, update, delete]
{{- if .Values.status.enabled }}
- apiGroups: [networking.k8s.io]
  resources: [ingresses/status]
  verbs: [patch]
{{- end }}
{{- end }}

{{- if .Values.bridge.enabled }}
{{- $config := .Values.bridge.config }}
{{- if not $config.classes }}{{ fail "bridge.enabled needs bridge.config.classes: see docs/bridge.md" }}{{ end }}
{{- if .Values.gateway.enabled }}{{ fail "a bridge carries no traffic, so gateway.enabled needs a release of its own" }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
data:
  bridge.yaml: |
    {{- toYaml $config | nindent 4 }}

{{- if .Values.ingressClass.create }}
{{- range $name, $_ := $config.classes }}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "postern.labels" $ | nindent 4 }}
spec:
  controller: {{ $config.controllerName | default "ingress-gateway-bridge.colah16.github.io/controller" | quote }}
{{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $name := include "postern.qualifiedName" . }}
{{- $everywhere := include "postern.bridgeClusterRules" . }}
{{- $served := include "postern.bridgeServedRules" . }}
{{- with .Values.watchNamespace }}
{{- include "postern.role" (dict "root" $ "name" $name "namespace" . "rules" $served) }}
{{- else }}
{{- $everywhere = print $everywhere $served }}
{{- end }}
{{- include "postern.role" (dict "root" . "name" $name "namespace" "" "rules" $everywhere) }}
{{- include "postern.role" (dict "root" . "name" (include "postern.fullname" .) "namespace" .Release.Namespace "rules" (include "postern.ownRules" .)) }}
{{- range .Values.bridge.writeNamespaces }}
{{- include "postern.role" (dict "root" $ "name" (print $name ":write") "namespace" . "rules" (include "postern.bridgeWriteRules" $)) }}
{{- end }}
{{- end }}
{{- end }}
