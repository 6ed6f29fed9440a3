{{- if and .Values.ingressClass.create (not .Values.bridge.enabled) -}}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ .Values.ingressClass.name | quote }}
  labels:
    {{- include "postern.labels" . | nindent 4 }}
  {{- if .Values.ingressClass.default }}
  annotations:
    ingressclass.kubernetes.io/is-default-class: "true"
  {{- end }}
spec:
  controller: {{ include "postern.controller" . | quote }}
{{- end }}
