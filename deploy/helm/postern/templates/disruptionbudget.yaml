{{- if and .Values.podDisruptionBudget.enabled (eq .Values.kind "Deployment") -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "postern.selectorLabels" . | nindent 6 }}
{{- end }}
