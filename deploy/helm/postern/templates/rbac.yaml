{{- define "postern.publishesNodes" -}}
{{- $status := include "postern.statusSource" . }}
{{- if or (eq $status "nodes") (and (eq $status "service") (eq .Values.service.type "NodePort")) }}true{{ end }}
{{- end }}

{{/* Not empty when some namespace's Services are kept from other namespaces' Pods and from nodes. */}}
{{- define "postern.checksEndpoints" -}}
{{- if not (has "*" (.Values.allowCrossNamespaceEndpoints | default list)) }}true{{ end }}
{{- end }}

{{- define "postern.servedRules" }}
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- if include "postern.checksEndpoints" . }}
# Their addresses, so that a Service cannot lead to another namespace.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
{{- end }}
# Only their metadata is listed and watched, but RBAC cannot say that.
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- if include "postern.writesIngressStatus" . }}
- apiGroups: [networking.k8s.io]
  resources: [ingresses/status]
  verbs: [patch]
{{- end }}
{{- if .Values.gatewayAPI.enabled }}
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, referencegrants, backendtlspolicies]
  verbs: [get, list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways/status, listenersets/status, httproutes/status, grpcroutes/status, tlsroutes/status, tcproutes/status, udproutes/status, backendtlspolicies/status]
  verbs: [patch]
- apiGroups: [postern.dev]
  resources: [routepolicies]
  verbs: [get, list, watch]
- apiGroups: [postern.dev]
  resources: [routepolicies/status]
  verbs: [patch]
{{- end }}
{{- end }}

{{- define "postern.clusterRules" }}
- apiGroups: [networking.k8s.io]
  resources: [ingressclasses]
  verbs: [list, watch]
{{- if .Values.gatewayAPI.enabled }}
- apiGroups: [gateway.networking.k8s.io]
  resources: [gatewayclasses]
  verbs: [get, list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [gatewayclasses/status]
  verbs: [patch]
# A class's status says whether their version is supported.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - gatewayclasses.gateway.networking.k8s.io
    - gateways.gateway.networking.k8s.io
    - listenersets.gateway.networking.k8s.io
    - httproutes.gateway.networking.k8s.io
    - grpcroutes.gateway.networking.k8s.io
    - tlsroutes.gateway.networking.k8s.io
    - tcproutes.gateway.networking.k8s.io
    - udproutes.gateway.networking.k8s.io
    - referencegrants.gateway.networking.k8s.io
    - backendtlspolicies.gateway.networking.k8s.io
  verbs: [get]
{{- end }}
{{- if include "postern.webhookPort" . }}
# To put its certificate there.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [{{ include "postern.webhookName" . | quote }}]
  verbs: [get, patch]
{{- end }}
{{- if or .Values.gatewayAPI.enabled (contains "--watch-namespace-selector" (join " " .Values.extraArgs)) }}
# Listeners and selectors go by a namespace's labels.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
{{- end }}
# For the zone that a replica runs in, and for the addresses in status.
- apiGroups: [""]
  resources: [nodes]
  verbs: [get]
{{- if include "postern.checksEndpoints" . }}
# Their addresses, so that a Service cannot lead to a node.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
{{- end }}
{{- if not .Values.watchNamespace }}
{{- include "postern.servedRules" . }}
{{- end }}
{{- end }}

{{- define "postern.ownRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "postern.fullname" . | quote }}]
  verbs: [get, update]
{{- if include "postern.webhookPort" . }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ print (include "postern.fullname" .) "-webhook" | quote }}]
  verbs: [get, patch]
{{- end }}
{{- if include "postern.keepsServices" . }}
- apiGroups: [""]
  resources: [services]
  verbs: [get, create, patch, update, delete]
{{- else if eq (include "postern.statusSource" .) "service" }}
- apiGroups: [""]
  resources: [services]
  resourceNames: [{{ include "postern.serviceName" . | quote }}]
  verbs: [get]
{{- end }}
- apiGroups: [""]
  resources: [pods]
  verbs: [get{{ if include "postern.publishesNodes" . }}, list{{ end }}]
{{- if (.Values.sessionTickets).shared }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ print (include "postern.fullname" .) "-tickets" | quote }}]
  verbs: [get, patch]
{{- end }}
{{- if .Values.watchNamespace }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "postern.certificateRules" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ base .Values.defaultCertificate | quote }}]
  verbs: [get]
{{- end }}

{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "postern.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "postern.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if and .Values.rbac.create (not .Values.bridge.enabled) }}
{{- $name := include "postern.qualifiedName" . }}
{{- include "postern.role" (dict "root" . "name" $name "namespace" "" "rules" (include "postern.clusterRules" .)) }}
{{- include "postern.role" (dict "root" . "name" (include "postern.fullname" .) "namespace" .Release.Namespace "rules" (include "postern.ownRules" .)) }}
{{- if .Values.watchNamespace }}
{{- include "postern.role" (dict "root" . "name" $name "namespace" .Values.watchNamespace "rules" (include "postern.servedRules" .)) }}
{{- if and .Values.defaultCertificate (ne (dir .Values.defaultCertificate) .Values.watchNamespace) }}
{{- include "postern.role" (dict "root" . "name" $name "namespace" (dir .Values.defaultCertificate) "rules" (include "postern.certificateRules" .)) }}
{{- end }}
{{- end }}
{{- end }}
