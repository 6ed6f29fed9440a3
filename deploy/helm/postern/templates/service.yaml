{{- if not .Values.bridge.enabled }}
{{- $services := list (merge (dict "name" (include "postern.serviceName" .)) .Values.service) }}
{{- range .Values.extraServices }}
{{- $shared := pick $.Values.service "type" "externalTrafficPolicy" "ports" "targetPorts" | deepCopy }}
{{- $services = append $services (mergeOverwrite (set $shared "enabled" true) .) }}
{{- end }}
{{- range $position, $service := $services }}
{{- if $service.enabled }}
{{- $isExternal := ne $service.type "ClusterIP" }}
{{- $fields := pick $service "externalIPs" "ipFamilyPolicy" }}
{{- if $isExternal }}{{ $_ := set $fields "externalTrafficPolicy" $service.externalTrafficPolicy }}{{ end }}
{{- if eq $service.type "LoadBalancer" }}
{{- $_ := merge $fields (pick $service "loadBalancerIP" "loadBalancerClass" "loadBalancerSourceRanges" "healthCheckNodePort") }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $service.name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "postern.labels" $ | nindent 4 }}
    {{- with $service.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- range $key, $value := $fields }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "postern.selectorLabels" $ | nindent 4 }}
  ports:
    {{- $ports := list }}
    {{- range list "http" "https" }}
    {{- $port := dict "name" . "servicePort" (get $service.ports .) "target" (dig "targetPorts" . "" $service) }}
    {{- $ports = append $ports (set $port "nodePort" (dig "nodePorts" . 0 $service)) }}
    {{- end }}
    {{- range include "postern.extraPorts" $ | fromJsonArray }}
    {{- /* A node port belongs to one Service. */}}
    {{- $ports = append $ports (eq $position 0 | ternary . (omit . "nodePort")) }}
    {{- end }}
    {{- range $ports }}
    {{- if .servicePort }}
    - name: {{ .name }}
      port: {{ .servicePort }}
      targetPort: {{ .target | default .name }}
      protocol: {{ .protocol | default "TCP" }}
      {{- if and $isExternal .nodePort }}
      nodePort: {{ .nodePort }}
      {{- end }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
