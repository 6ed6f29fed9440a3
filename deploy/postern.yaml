# Rendered from the Helm chart by deploy/render. Set the image before you apply it: see docs/install.md.
apiVersion: v1
kind: Namespace
metadata:
  name: postern
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: "postern"
      app.kubernetes.io/instance: "postern"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
---
# postern fills it, and puts the certificate and a secret path in the configuration below.
apiVersion: v1
kind: Secret
metadata:
  labels:
    app.kubernetes.io/instance: postern
    app.kubernetes.io/name: postern
    app.kubernetes.io/version: 0.1.0
  name: postern-webhook
  namespace: postern
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "postern:postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status]
    verbs: [patch]
  # A class's status says whether their version is supported.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - gatewayclasses.gateway.networking.k8s.io
      - gateways.gateway.networking.k8s.io
      - listenersets.gateway.networking.k8s.io
      - httproutes.gateway.networking.k8s.io
      - grpcroutes.gateway.networking.k8s.io
      - tlsroutes.gateway.networking.k8s.io
      - tcproutes.gateway.networking.k8s.io
      - udproutes.gateway.networking.k8s.io
      - referencegrants.gateway.networking.k8s.io
      - backendtlspolicies.gateway.networking.k8s.io
    verbs: [get]
  # To put its certificate there.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: ["postern.postern"]
    verbs: [get, patch]
  # Listeners and selectors go by a namespace's labels.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # Their addresses, so that a Service cannot lead to a node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Their addresses, so that a Service cannot lead to another namespace.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Only their metadata is listed and watched, but RBAC cannot say that.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, referencegrants, backendtlspolicies]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways/status, listenersets/status, httproutes/status, grpcroutes/status, tlsroutes/status, tcproutes/status, udproutes/status, backendtlspolicies/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "postern:postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "postern:postern"
subjects:
  - kind: ServiceAccount
    name: "postern"
    namespace: "postern"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["postern"]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["postern-webhook"]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, patch, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "postern"
subjects:
  - kind: ServiceAccount
    name: "postern"
    namespace: "postern"
---
apiVersion: v1
kind: Service
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/instance: postern
    app.kubernetes.io/name: postern
    app.kubernetes.io/version: 0.1.0
spec:
  externalTrafficPolicy: Local
  ports:
  - name: http
    port: 80
    protocol: TCP
    targetPort: http
  - name: https
    port: 443
    protocol: TCP
    targetPort: https
  selector:
    app.kubernetes.io/instance: postern
    app.kubernetes.io/name: postern
  type: LoadBalancer
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/instance: postern
    app.kubernetes.io/name: postern
    app.kubernetes.io/version: 0.1.0
  name: postern-webhook
  namespace: postern
spec:
  selector:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: "postern"
      app.kubernetes.io/instance: "postern"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: postern
        app.kubernetes.io/name: postern
    spec:
      serviceAccountName: "postern"
      # A Service's variables could be taken for flags: both may start with POSTERN_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 275
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: "postern"
              app.kubernetes.io/instance: "postern"
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: "postern"
              app.kubernetes.io/instance: "postern"
      containers:
        - name: postern
          image: "postern:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --access-log=json
            - --controller-class=postern.dev/ingress-controller
            - --drain-delay=30s
            - --drain-timeout=240s
            - --election-id=postern
            - --gateway-controller=postern.dev/gateway-controller
            - --gateway-services=postern/postern
            - --ingress-class=postern
            - --log-level=info
            - --max-spool-size=1024m
            - --public-http-port=80
            - --public-https-port=443
            - --publish-service=postern/postern
            - --webhook=postern.postern
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POSTERN_POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POSTERN_POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: http
              containerPort: 8080
            - name: https
              containerPort: 8443
            - name: admin
              containerPort: 10254
            - name: webhook
              containerPort: 10250
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        # For request bodies that must be buffered.
        - name: tmp
          emptyDir:
            # Passing the limit evicts the Pod, so postern's own must be reached first.
            sizeLimit: 1088Mi
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
spec:
  controller: "postern.dev/ingress-controller"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: "postern.postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: routes.postern.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service:
        name: "postern-webhook"
        namespace: "postern"
    rules:
      - apiGroups: ["networking.k8s.io"]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: ["ingresses"]
        scope: Namespaced
      - apiGroups: ["gateway.networking.k8s.io"]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: ["gateways","listenersets","httproutes","grpcroutes","tlsroutes","tcproutes","udproutes","backendtlspolicies"]
        scope: Namespaced
