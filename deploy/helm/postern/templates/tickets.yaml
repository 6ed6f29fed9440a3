{{- if and (.Values.sessionTickets).shared (not .Values.bridge.enabled) -}}
# postern fills it with the keys for session tickets.
apiVersion: v1
kind: Secret
metadata:
  {{- set (include "postern.metadata" . | fromYaml) "name" (print (include "postern.fullname" .) "-tickets") | toYaml | nindent 2 }}
{{- end }}
