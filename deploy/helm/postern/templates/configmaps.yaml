{{- range $suffix, $data := include "postern.configMaps" . | fromJson }}
{{- if and $data (not $.Values.bridge.enabled) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "postern.fullname" $ }}-{{ $suffix }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "postern.labels" $ | nindent 4 }}
data:
  {{- range $key, $value := $data }}
  {{- /* Printed as it is, a large number would get an exponent. */}}
  {{ quote $key }}: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
