{{- if and .Values.ingressClass.create (not .Values.bridge.enabled) (not (.Values.migration).standby) }}
{{- range $position, $name := prepend (.Values.ingressClass.aliases | default list) .Values.ingressClass.name }}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "postern.labels" $ | nindent 4 }}
  {{- if and $.Values.ingressClass.default (eq $position 0) }}
  annotations:
    ingressclass.kubernetes.io/is-default-class: "true"
  {{- end }}
spec:
  controller: {{ include "postern.controller" $ | quote }}
{{- end }}
{{- end }}
