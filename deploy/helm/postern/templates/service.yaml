{{- if and .Values.service.enabled (not .Values.bridge.enabled) }}
{{- $service := .Values.service }}
{{- $isExternal := ne $service.type "ClusterIP" }}
{{- $fields := pick $service "externalIPs" "ipFamilyPolicy" }}
{{- if $isExternal }}{{ $_ := set $fields "externalTrafficPolicy" $service.externalTrafficPolicy }}{{ end }}
{{- if eq $service.type "LoadBalancer" }}
{{- $_ := merge $fields (pick $service "loadBalancerIP" "loadBalancerClass" "loadBalancerSourceRanges") }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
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
    {{- include "postern.selectorLabels" . | nindent 4 }}
  ports:
    {{- $ports := list }}
    {{- range list "http" "https" }}
    {{- $ports = append $ports (dict "name" . "servicePort" (get $service.ports .) "nodePort" (get $service.nodePorts .)) }}
    {{- end }}
    {{- range concat $ports .Values.extraPorts }}
    {{- if .servicePort }}
    - name: {{ .name }}
      port: {{ .servicePort }}
      targetPort: {{ .name }}
      protocol: {{ .protocol | default "TCP" }}
      {{- if and $isExternal .nodePort }}
      nodePort: {{ .nodePort }}
      {{- end }}
    {{- end }}
    {{- end }}
{{- end }}
