{{- if not .Values.bridge.enabled }}
{{- $services := list (merge (dict "name" (include "postern.serviceName" .)) .Values.service) }}
{{- range .Values.extraServices }}
{{- $shared := pick $.Values.service "type" "externalTrafficPolicy" "ports" "targetPorts" | deepCopy }}
{{- $services = append $services (mergeOverwrite (set $shared "enabled" true) .) }}
{{- end }}
{{- range $position, $service := $services }}
{{- if ($.Values.migration).standby }}
{{- $owner := lookup "v1" "Service" $.Release.Namespace $service.name | dig "metadata" "annotations" "meta.helm.sh/release-name" "" }}
{{- if eq $owner $.Release.Name }}
{{- fail (printf "this release owns the Service %s, and migration.standby would give it up. Set migration.standby=false" $service.name) }}
{{- end }}
{{- else if $service.enabled }}
{{- $isExternal := ne $service.type "ClusterIP" }}
{{- $fields := pick $service "type" "externalIPs" "ipFamilyPolicy" }}
{{- if $isExternal }}{{ $_ := set $fields "externalTrafficPolicy" $service.externalTrafficPolicy }}{{ end }}
{{- if eq $service.type "LoadBalancer" }}
{{- $_ := merge $fields (pick $service "loadBalancerIP" "loadBalancerClass" "loadBalancerSourceRanges" "healthCheckNodePort") }}
{{- end }}
{{- $wanted := list }}
{{- range list "http" "https" }}
{{- $wanted = append $wanted (dict "name" . "servicePort" (get $service.ports .) "target" (dig "targetPorts" . "" $service) "isWeb" true) }}
{{- end }}
{{- $ports := list }}
{{- range concat $wanted (include "postern.extraPorts" $ | fromJsonArray) }}
{{- $port := dict "name" .name "port" .servicePort "targetPort" (.target | default .name) "protocol" (.protocol | default "TCP") }}
{{- /* A node port belongs to one Service. */}}
{{- $nodePort := dig "nodePorts" .name 0 $service | default (eq $position 0 | ternary .nodePort 0) }}
{{- if and $isExternal $nodePort }}{{ $_ := set $port "nodePort" $nodePort }}{{ end }}
{{- if and .isWeb $service.appProtocol }}{{ $_ := set $port "appProtocol" .name }}{{ end }}
{{- if .servicePort }}{{ $ports = append $ports $port }}{{ end }}
{{- end }}
{{- $spec := dict "ports" $ports "selector" (include "postern.selectorLabels" $ | fromYaml) }}
{{- range $key, $value := $fields }}{{ if $value }}{{ $_ := set $spec $key $value }}{{ end }}{{ end }}
{{- range $key, $value := $service.spec }}{{ $_ := set $spec $key $value }}{{ end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $service.name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge dict ($service.labels | default dict) (include "postern.labels" $ | fromYaml) | toYaml | nindent 4 }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
