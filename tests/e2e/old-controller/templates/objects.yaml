{{- define "selector" -}}
{app.kubernetes.io/name: ingress-nginx, app.kubernetes.io/instance: {{ .Release.Name }}, app.kubernetes.io/component: controller}
{{- end }}
{{- define "labels" -}}
{{ merge (include "selector" . | fromYaml) (dict "app.kubernetes.io/managed-by" "Helm" "app.kubernetes.io/version" .Values.version) | toJson }}
{{- end }}
{{- $name := .Release.Name }}
{{- $shared := printf "namespace: %s, labels: %s" .Release.Namespace (include "labels" .) }}
{{- $config := deepCopy .Values.config }}
{{- if .Values.addHeaders }}{{ $_ := set $config "add-headers" (printf "%s/%s-custom-add-headers" .Release.Namespace $name) }}{{ end }}
{{- range $suffix, $data := dict "controller" $config "custom-add-headers" .Values.addHeaders "tcp" .Values.tcp }}
{{- if or $data (eq $suffix "controller") }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}-{{ $suffix }}, {{ $shared }}}
data: {{ toJson $data }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, {{ $shared }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}, labels: {{ include "labels" . }}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: {{ .Values.class }}, labels: {{ include "labels" . }}}
spec:
  controller: {{ .Values.controller }}
{{- range $suffix, $service := .Values.services }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}-{{ $suffix }}, {{ $shared }}, annotations: {{ toJson $service.annotations }}}
spec:
  type: LoadBalancer
  {{- with $service.policy }}
  externalTrafficPolicy: {{ . }}
  {{- end }}
  ipFamilyPolicy: SingleStack
  ipFamilies: [IPv4]
  selector: {{ include "selector" $ }}
  ports:
    - {name: http, port: 80, protocol: TCP, targetPort: {{ $service.targets.http }}, appProtocol: http}
    - {name: https, port: 443, protocol: TCP, targetPort: {{ $service.targets.https }}, appProtocol: https}
    {{- range $port, $_ := $.Values.tcp }}
    - {name: {{ $port }}-tcp, port: {{ $port }}, protocol: TCP, targetPort: {{ $port }}-tcp}
    {{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}-controller-admission, {{ $shared }}}
spec:
  selector: {{ include "selector" . }}
  ports: [{name: https-webhook, port: 443, targetPort: webhook}]
---
# The stand-in does not answer it, so no Ingress can change while it exists.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ $name }}-admission, labels: {{ include "labels" . }}}
webhooks:
  - name: validate.nginx.ingress.kubernetes.io
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
    rules: [{apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [ingresses]}]
    clientConfig:
      service: {name: {{ $name }}-controller-admission, namespace: {{ .Release.Namespace }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}-controller, {{ $shared }}}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "selector" . }}
  template:
    metadata:
      labels: {{ include "labels" . }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 300
      containers:
        - name: controller
          image: localhost/nginx:v{{ .Values.version }}
          args:
            - /nginx-ingress-controller
            - --publish-service=$(POD_NAMESPACE)/{{ $name }}-controller
            - --election-id={{ $name }}-leader
            - --controller-class={{ .Values.controller }}
            - --ingress-class={{ .Values.class }}
            - --configmap=$(POD_NAMESPACE)/{{ $name }}-controller
            {{- if .Values.tcp }}
            - --tcp-services-configmap=$(POD_NAMESPACE)/{{ $name }}-tcp
            {{- end }}
            - --validating-webhook=:8443
            - --validating-webhook-certificate=/usr/local/certificates/cert
            - --validating-webhook-key=/usr/local/certificates/key
            {{- range .Values.args }}
            - {{ . }}
            {{- end }}
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- if get .Values.config "use-proxy-protocol" }}
            - {name: LISTEN_OPTIONS, value: proxy_protocol}
            {{- end }}
          ports:
            {{- range $port, $number := .Values.containerPorts }}
            - {name: {{ $port }}, containerPort: {{ $number }}, protocol: TCP}
            {{- end }}
            - {name: webhook, containerPort: 8443, protocol: TCP}
            {{- range $port, $_ := .Values.tcp }}
            - {name: {{ $port }}-tcp, containerPort: {{ $port }}, protocol: TCP}
            {{- end }}
          readinessProbe: {httpGet: {path: /healthz, port: 10254}, periodSeconds: 1}
          resources:
            requests: {cpu: 10m, memory: 90Mi}
          volumeMounts: [{name: webhook-cert, mountPath: /usr/local/certificates/, readOnly: true}]
      volumes: [{name: webhook-cert, secret: {secretName: {{ $name }}-admission, optional: true}}]
