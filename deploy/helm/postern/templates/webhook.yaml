{{- if include "postern.webhookPort" . }}
{{- $name := print (include "postern.fullname" .) "-webhook" }}
{{- $metadata := set (include "postern.metadata" . | fromYaml) "name" $name }}
{{- $networking := list (dict "apiGroups" (list "networking.k8s.io") "resources" (list "ingresses")) }}
{{- if .Values.gatewayAPI.enabled }}
{{- $kinds := list "gateways" "listenersets" "httproutes" "grpcroutes" "tlsroutes" "tcproutes" "udproutes" "backendtlspolicies" }}
{{- $networking = append $networking (dict "apiGroups" (list "gateway.networking.k8s.io") "resources" $kinds) }}
{{- $networking = append $networking (dict "apiGroups" (list "postern.dev") "version" "v1alpha1" "resources" (list "routepolicies")) }}
{{- end }}
{{- $hooks := dict "routes" (dict "rules" $networking "namespaces" (compact (list .Values.watchNamespace))) }}
{{- /* Other namespaces' ConfigMaps are never sent to postern. */}}
{{- $namespaces := list }}
{{- range regexFindAll "configmap[= ][a-z0-9-]+/" (include "postern.args" . | fromYamlArray | join " " | replace "$(POD_NAMESPACE)" .Release.Namespace) -1 }}
{{- $namespaces = append $namespaces (substr 10 (sub (len .) 1 | int) .) | uniq }}
{{- end }}
{{- if $namespaces }}
{{- $_ := set $hooks "configmaps" (dict "rules" (list (dict "apiGroups" (list "") "resources" (list "configmaps"))) "namespaces" $namespaces) }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    {{- include "postern.selectorLabels" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
# postern fills it, and puts the certificate and a secret path in the configuration below.
apiVersion: v1
kind: Secret
metadata:
  {{- toYaml $metadata | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "postern.webhookName" . | quote }}
  labels:
    {{- include "postern.labels" . | nindent 4 }}
webhooks:
  {{- range $subject, $hook := $hooks }}
  - name: {{ $subject }}.postern.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: {{ ($.Values.webhook).timeoutSeconds | default 5 }}
    clientConfig:
      service:
        name: {{ quote $name }}
        namespace: {{ quote $.Release.Namespace }}
    {{- with $hook.namespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
    rules:
      {{- range $hook.rules }}
      - apiGroups: {{ toJson .apiGroups }}
        apiVersions: [{{ .version | default "v1" }}]
        operations: [CREATE, UPDATE]
        resources: {{ toJson .resources }}
        scope: Namespaced
      {{- end }}
  {{- end }}
{{- end }}
