{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "postern.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    {{- if not .Values.bridge.enabled }}
    - ports:
        - port: {{ (include "postern.containerPorts" . | fromJson).http }}
        - port: {{ (include "postern.containerPorts" . | fromJson).https }}
        {{- if include "postern.keepsServices" . }}
        # The Gateways' Services lead here.
        - port: 20000
          endPort: 29999
        - port: 20000
          endPort: 29999
          protocol: UDP
        {{- end }}
        {{- range include "postern.extraPorts" . | fromJsonArray }}
        - port: {{ .containerPort }}
          protocol: {{ .protocol | default "TCP" }}
        {{- end }}
      {{- with .Values.networkPolicy.trafficFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports:
        - port: {{ (include "postern.adminPort" $ | fromJson).port }}
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with include "postern.webhookPort" . }}
    # No peer can name the API server. The webhook itself refuses every other caller.
    - ports:
        - port: {{ . }}
    {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
