{{- define "postern.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Short enough for the suffix `-metrics`. */}}
{{- define "postern.fullname" -}}
{{- $name := include "postern.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 55 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the release's namespace, where another release may have the same name. */}}
{{- define "postern.qualifiedName" -}}
{{ include "postern.fullname" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "postern.selectorLabels" -}}
app.kubernetes.io/name: {{ include "postern.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "postern.labels" -}}
{{ include "postern.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- with omit (.Values.commonLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/version" "app.kubernetes.io/managed-by" "helm.sh/chart" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* It ends with the labels, so that more can follow. */}}
{{- define "postern.metadata" -}}
name: {{ include "postern.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "postern.labels" . | nindent 2 }}
{{- end }}

{{- define "postern.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "postern.fullname" .) }}
{{- end }}

{{/* `helm upgrade --reuse-values` brings no new default along, so any value may be absent. */}}
{{- define "postern.containerPorts" -}}
{{ .Values.containerPorts | default (dict "http" 8080 "https" 8443) | toJson }}
{{- end }}

{{- define "postern.adminPort" -}}
{{ .Values.adminPort | default (dict "name" "admin" "port" 10254) | toJson }}
{{- end }}

{{/* Empty without a webhook. */}}
{{- define "postern.webhookPort" -}}
{{- $webhook := .Values.webhook | default dict }}
{{- if and (dig "enabled" true $webhook) (not .Values.bridge.enabled) }}
{{- $webhook.port | default (empty .Values.hostNetwork | ternary 10250 10260) }}
{{- end }}
{{- end }}

{{- define "postern.webhookName" -}}
{{ include "postern.fullname" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "postern.writesIngressStatus" -}}
{{- if and .Values.status.enabled (not (.Values.migration).standby) }}true{{ end }}
{{- end }}

{{- define "postern.serviceName" -}}
{{ .Values.service.name | default (include "postern.fullname" .) }}
{{- end }}

{{/* A JSON list: `extraPorts`, HTTP/3's, and the ports of `tcp` and `udp` under the names that ingress-nginx gives them. */}}
{{- define "postern.extraPorts" -}}
{{- $ports := .Values.extraPorts }}
{{- if and (.Values.http3).enabled (not .Values.bridge.enabled) }}
{{- $own := dict "name" "http3" "protocol" "UDP" "containerPort" (include "postern.containerPorts" . | fromJson).https "servicePort" .Values.service.ports.https }}
{{- if and .Values.hostPorts.enabled (not .Values.hostNetwork) }}{{ $_ := set $own "hostPort" .Values.hostPorts.https }}{{ end }}
{{- $ports = append $ports $own }}
{{- end }}
{{- range $protocol, $streams := pick .Values "tcp" "udp" }}
{{- range $port, $_ := $streams }}
{{- $name := printf "%s-%s" $port $protocol }}
{{- $own := dict "name" $name "protocol" (upper $protocol) "containerPort" (int $port) "servicePort" (int $port) }}
{{- if $.Values.hostPorts.enabled }}{{ $_ := set $own "hostPort" (int $port) }}{{ end }}
{{- range $.Values.extraPorts }}
{{- if or (eq .name $name) (and (eq (int .containerPort) (int $port)) (eq (.protocol | default "TCP") (upper $protocol))) }}{{ $own = dict }}{{ end }}
{{- end }}
{{- if $own }}{{ $ports = append $ports $own }}{{ end }}
{{- end }}
{{- end }}
{{- toJson $ports }}
{{- end }}

{{/* JSON with the data of each ConfigMap, by the end of its name. */}}
{{- define "postern.configMaps" -}}
{{- $maps := pick .Values "tcp" "udp" }}
{{- $config := .Values.config | default dict | deepCopy }}
{{- range $key, $headers := dict "proxy-set-headers" .Values.proxySetHeaders "add-headers" .Values.addHeaders }}
{{- if $headers }}
{{- $_ := set $maps $key $headers }}
{{- $_ := set $config $key (printf "%s/%s-%s" $.Release.Namespace (include "postern.fullname" $) $key) }}
{{- end }}
{{- end }}
{{- set $maps "config" $config | toJson }}
{{- end }}

{{/* The Pods' security context. A port below 1024 needs a sysctl, which the `restricted` standard allows. */}}
{{- define "postern.podSecurityContext" -}}
{{- $context := deepCopy .Values.podSecurityContext }}
{{- $ports := include "postern.containerPorts" . | fromJson }}
{{- $lowest := min 1024 $ports.http $ports.https }}
{{- range include "postern.extraPorts" . | fromJsonArray }}{{ $lowest = min $lowest .containerPort }}{{ end }}
{{- $sysctl := "net.ipv4.ip_unprivileged_port_start" }}
{{- if eq $lowest 1024 }}
{{- else if .Values.hostNetwork }}
{{- $user := hasKey .Values.securityContext "runAsUser" | ternary .Values.securityContext $context | dig "runAsUser" 65532 }}
{{- if int $user }}
{{- fail (printf "the port %d needs root with hostNetwork. Use hostPorts instead, or set podSecurityContext.runAsUser=0, podSecurityContext.runAsNonRoot=false and securityContext.capabilities.add={NET_BIND_SERVICE}" $lowest) }}
{{- end }}
{{- else if not (toJson $context | contains $sysctl) }}
{{- $_ := set $context "sysctls" (append ($context.sysctls | default list) (dict "name" $sysctl "value" (toString $lowest))) }}
{{- end }}
{{- toYaml $context }}
{{- end }}

{{- define "postern.image" -}}
{{- with .Values.image }}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "postern.controller" -}}
{{- with .Values.ingressClass }}
{{- if .controller }}{{ .controller }}
{{- else if eq .name "postern" }}postern.dev/ingress-controller
{{- else if .create }}postern.dev/{{ .name }}
{{- else }}{{ fail (printf "ingressClass.controller is needed for an existing class. Find it with: kubectl get ingressclass %s" .name) }}
{{- end }}
{{- end }}
{{- end }}

{{/* An IngressClass that exists is another controller's, and so may be a GatewayClass of that name. */}}
{{- define "postern.gatewayClass" -}}
{{ .Values.gatewayClass.name | default (.Values.ingressClass.create | ternary .Values.ingressClass.name (include "postern.fullname" .)) }}
{{- end }}

{{- define "postern.gatewayController" -}}
{{- $class := include "postern.gatewayClass" . }}
{{- .Values.gatewayClass.controller | default (printf "postern.dev/gateway-%s" (eq $class "postern" | ternary "controller" $class)) }}
{{- end }}

{{/* Not empty when Gateways may get a Service. The replicas must be able to write and watch those. */}}
{{- define "postern.keepsServices" -}}
{{- with .Values }}
{{- if and (not .bridge.enabled) .gatewayAPI.enabled .gatewayServices.enabled .service.enabled (include "postern.writesIngressStatus" $) (has .watchNamespace (list "" $.Release.Namespace)) }}true{{ end }}
{{- end }}
{{- end }}

{{/* In seconds. An annotation can put even a ClusterIP Service's Pods behind a cloud balancer. */}}
{{- define "postern.drainDelay" -}}
{{- with .Values }}
{{- if ne (toString .drain.delaySeconds) "auto" }}{{ int .drain.delaySeconds }}
{{- else if or (not .service.enabled) (ne .service.type "ClusterIP") .service.annotations .service.externalIPs .extraServices .hostPorts.enabled .hostNetwork }}30
{{- else }}5
{{- end }}
{{- end }}
{{- end }}

{{/* JSON with the `http` and `https` ports that clients use. */}}
{{- define "postern.publicPorts" -}}
{{- with .Values }}
{{- $isBalanced := and .service.enabled (eq .service.type "LoadBalancer") }}
{{- $onNodes := empty .hostNetwork | ternary .hostPorts .containerPorts }}
{{- or $isBalanced (not (or .hostPorts.enabled .hostNetwork)) | ternary .service.ports $onNodes | toJson }}
{{- end }}
{{- end }}

{{/* Where the addresses in status come from: off, gateway, addresses, service or nodes. */}}
{{- define "postern.statusSource" -}}
{{- with .Values }}
{{- if not (or (include "postern.writesIngressStatus" $) (and .gatewayAPI.enabled (not .bridge.enabled))) }}off
{{- else if .bridge.enabled }}gateway
{{- else if .status.addresses }}addresses
{{- else if and .service.enabled (or (eq .service.type "LoadBalancer") (not (or .hostPorts.enabled .hostNetwork))) }}service
{{- else }}nodes
{{- end }}
{{- end }}
{{- end }}

{{- define "postern.args" -}}
{{- $status := include "postern.statusSource" . }}
{{- $public := include "postern.publicPorts" . | fromJson }}
{{- $own := printf "%s/%s" .Release.Namespace (include "postern.fullname" .) }}
{{- $ports := include "postern.containerPorts" . | fromJson }}
{{- $service := printf "%s/%s" .Release.Namespace (include "postern.serviceName" .) }}
{{- $maps := include "postern.configMaps" . | fromJson }}
{{- $admin := int (include "postern.adminPort" . | fromJson).port }}
{{- $webhook := include "postern.webhookPort" . }}
{{- $leavesIngresses := include "postern.writesIngressStatus" . | empty }}
{{- if and .Values.proxyProtocol (not .Values.trustedProxies) }}
{{- fail "proxyProtocol needs trustedProxies: the ranges of the balancers that send the header" }}
{{- end }}
{{- $flags := dict
  "ingress-class" (.Values.ingressClass.annotation | default .Values.ingressClass.name)
  "controller-class" (include "postern.controller" .)
  "dialect" .Values.dialect
  "watch-namespace" .Values.watchNamespace
  "allow-cross-namespace-endpoints" (join "," .Values.allowCrossNamespaceEndpoints)
  "default-certificate" .Values.defaultCertificate
  "election-id" (include "postern.fullname" .)
  "update-status" ($leavesIngresses | ternary "false" "")
  "update-gateway-status" (and $leavesIngresses .Values.gatewayAPI.enabled)
  "webhook" (empty $webhook | ternary "" (include "postern.webhookName" .))
  "webhook-addr" (eq $webhook "10250" | ternary "" $webhook)
  "webhook-warn-only" (.Values.webhook).warnOnly
  "admin-addr" (eq $admin 10254 | ternary 0 $admin)
  "publish-address" (join "," .Values.status.addresses)
  "publish-service" (eq $status "service" | ternary $service "")
  "gateway-controller" (include "postern.gatewayController" .)
  "gateway-services" (include "postern.keepsServices" . | empty | ternary "" $service)
  "gateway-service-namespaces" (join "," .Values.gatewayServices.namespaces)
  "shared-gateway" (.Values.gateway.enabled | ternary $own "")
  "configmap" (empty $maps.config | ternary "" (print $own "-config"))
  "tcp-services-configmap" (empty $maps.tcp | ternary "" (print $own "-tcp"))
  "udp-services-configmap" (empty $maps.udp | ternary "" (print $own "-udp"))
  "default-backend-service" ((.Values.defaultBackend).enabled | empty | ternary "" (print $own "-errors"))
  "http-addr" (eq (int $ports.http) 8080 | ternary 0 (int $ports.http))
  "https-addr" (eq (int $ports.https) 8443 | ternary 0 (int $ports.https))
  "http3" (.Values.http3).enabled
  "rate-limit-store" .Values.rateLimitStore
  "session-ticket-secret" ((.Values.sessionTickets).shared | empty | ternary "" (print $own "-tickets"))
  "public-http-port" (int $public.http)
  "public-https-port" (int $public.https)
  "trusted-proxies" (join "," .Values.trustedProxies)
  "proxy-protocol" .Values.proxyProtocol
  "log-level" .Values.logLevel
  "access-log" .Values.accessLog.format
  "access-log-fields" (join "," .Values.accessLog.fields)
  "access-log-errors-only" .Values.accessLog.errorsOnly
  "max-spool-size" (printf "%dm" (int .Values.spoolMegabytes))
  "drain-delay" (printf "%ss" (include "postern.drainDelay" .))
  "drain-timeout" (printf "%ds" (int .Values.drain.timeoutSeconds))
}}
{{- if .Values.bridge.enabled }}{{ $flags = include "postern.bridgeFlags" . | fromJson }}{{ end }}
{{- /* A flag given twice is an error, so extraArgs replaces ours. These three may repeat. */}}
{{- range .Values.extraArgs }}
{{- $flag := splitList "=" . | first | trimPrefix "--" }}
{{- if and (hasSuffix "configmap" $flag) (get $flags $flag) }}
{{- fail (printf "--%s in extraArgs would hide the ConfigMap that the chart makes from your values. Remove one of the two" $flag) }}
{{- end }}
{{- if not (has $flag (list "ingress-class" "controller-class" "shared-gateway")) }}{{ $_ := unset $flags $flag }}{{ end }}
{{- if eq $flag "publish-address" }}{{ $_ := unset $flags "publish-service" }}{{ end }}
{{- end }}
{{- $args := list (.Values.bridge.enabled | ternary "bridge" "serve") }}
{{- range $flag, $value := $flags }}
{{- if $value }}
{{- $args = append $args (kindIs "bool" $value | ternary (printf "--%s" $flag) (printf "--%s=%v" $flag $value)) }}
{{- end }}
{{- end }}
{{- concat $args .Values.extraArgs | toYaml }}
{{- end }}

{{/* A role and its binding. Takes `root`, `name`, `rules`, and `namespace`, which is empty for a ClusterRole. */}}
{{- define "postern.role" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- range $binding := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $binding }}
metadata:
  name: {{ $.name | quote }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "postern.labels" $.root | nindent 4 }}
{{- if $binding }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $.name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "postern.serviceAccount" $.root | quote }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- else }}
rules:
  {{- $.rules | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
