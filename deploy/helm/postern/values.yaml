# No image is published: build one from the Dockerfile, and name it here.
image:
  repository: postern
  # Default: the chart's appVersion.
  tag: ""
  # `sha256:...`. It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""
# For every object of the release, and its Pods.
commonLabels: {}

ingressClass:
  # With false, the class must exist already, and `controller` must be its `spec.controller`.
  create: true
  name: postern
  # Serve the Ingresses that name no class, too.
  default: false
  # Default: `postern.dev/ingress-controller` for the class `postern`, else `postern.dev/<name>`, so that two
  # releases never serve each other's Ingresses.
  controller: ""
  # The value of `kubernetes.io/ingress.class` that is served. Default: the name.
  annotation: ""
  # More classes to create for the same controller.
  aliases: []

# Checks each change before the API server stores it. See docs/webhook.md.
webhook:
  enabled: true
  # Deny nothing, and give every finding as a warning.
  warnOnly: false
  timeoutSeconds: 5
  # 0 is 10250, which clouds' firewalls open to the API server, or 10260 with hostNetwork.
  port: 0

# `postern import` sets these. See docs/migrating.md.
migration:
  # Leave the Services, the IngressClass, the host ports and each Ingress's status to the old controller.
  standby: false
  # In standby, run only on the nodes of the Pods with these labels. `externalTrafficPolicy: Local` needs that.
  oldPodLabels: {}

gatewayAPI:
  # Serve Gateway API wherever its CRDs are installed. With false, postern gets no permission to read them.
  enabled: true

gatewayClass:
  # true, false, or `auto`: only when the cluster has the CRD.
  create: auto
  # Default: ingressClass.name if the chart creates that class, else the release's full name.
  name: ""
  # Default: `postern.dev/gateway-controller` for the class `postern`, else `postern.dev/gateway-<name>`.
  controller: ""

# A Gateway with the release's full name, on the Ingress address and ports. It needs the CRDs.
gateway:
  enabled: false
  annotations: {}
  # Default: any.
  hostname: ""
  # TLS Secrets in the release's namespace. With none, there is no HTTPS listener.
  certificates: []
  # The namespaces whose routes may attach: All, Same, or Selector with a `selector`.
  routesFrom:
    from: All
  # The same for ListenerSets, or None.
  listenerSetsFrom:
    from: None

gatewayServices:
  # Give the Gateways of `namespaces` a Service like `service`, and so an address of their own. Others share the
  # Ingress address, as all do without service.enabled or status.enabled, or when watchNamespace is not the release's.
  enabled: true
  # Whoever may create a Gateway in one of these can order a load balancer. `*` is all. Default: the release's.
  namespaces: []

# Run `postern bridge` instead: keep HTTPRoutes for Gateways that exist, and carry no traffic. There is no Service
# or GatewayClass then, and `ingressClass.create` says whether to create the classes of `config`. See docs/bridge.md.
bridge:
  enabled: false
  # What ingress-gateway-bridge has in its configuration file.
  config: {}
  # In a route, `*.example.com` also covers `a.b.example.com`.
  allowWildcardHosts: false
  # The only namespaces in which it may write routes. They must exist. Default: all that it watches.
  writeNamespaces: []
  # NAMESPACE/NAME of ingress-nginx's ConfigMap. With watchNamespace, it must be there or in the release's namespace.
  nginxConfigMap: ""

# `standard` or `ingress-nginx` for every Ingress. Default: each Ingress's class decides.
dialect: ""
# Serve one namespace, with Roles in place of most of the ClusterRole. Default: all.
watchNamespace: ""
# The namespaces whose EndpointSlices and ExternalNames may lead to other namespaces' Pods and to nodes. With `*`
# all may, and postern gets no permission to list Pods or nodes.
allowCrossNamespaceEndpoints: []
# NAMESPACE/NAME of the TLS Secret for names that have none. Default: a self-signed certificate.
defaultCertificate: ""
# The ranges of the balancers in front, whose forwarding headers are trusted.
trustedProxies: []
# Expect the PROXY protocol from trustedProxies.
proxyProtocol: false
http3:
  # Open the HTTPS port for UDP too, on the Pods and on every Service, and offer it with Alt-Svc.
  enabled: false
sessionTickets:
  # Keep rotating keys in a Secret, so that a TLS session resumes on any replica.
  shared: false
# Valkey or Redis for the limits that are `shared`, such as `redis://valkey.cache.svc`. For a URL with a password, set
# POSTERN_RATE_LIMIT_STORE from a Secret in `extraEnv`.
rateLimitStore: ""
logLevel: info
# The most that buffered request bodies may take on each Pod's disk. It sizes the volume at /tmp too.
spoolMegabytes: 1024

# ingress-nginx's settings, as its chart has them. Each that is not empty becomes a ConfigMap, with its flag or key.
# docs/annotations.md lists the keys of `config`.
config: {}
proxySetHeaders: {}
addHeaders: {}
# Ports with the Service that gets each, such as `22: git/gitea:22`. They are opened on the Pods and on every Service.
tcp: {}
udp: {}

# A Deployment of yours for custom errors, and in the ingress-nginx dialect for what no rule matches.
defaultBackend:
  enabled: false
  image: ""
  port: 8080
  replicaCount: 1
  resources: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# OpenTelemetry spans. Any other OTEL_* variable can go in `extraEnv`. See docs/tracing.md.
tracing:
  # An OTLP collector, such as `http://collector.observability.svc:4318`. Without one there are no spans.
  endpoint: ""
  # `http/protobuf` or `grpc`.
  protocol: http/protobuf
  serviceName: postern
  # The share of new traces that are sampled, from 0 to 1.
  ratio: 1
  # A caller's decision holds for its trace.
  parentBased: true

accessLog:
  # `json`, `nginx`, or "off" with its quotes.
  format: json
  # Default: all.
  fields: []
  errorsOnly: false

status:
  # Write each Ingress's status. Turn it off beside another controller of the same class.
  enabled: true
  # What to put in each Ingress's status. Default: the Service's addresses, or the nodes' for NodePort and hostPorts.
  addresses: []

# The Pods' grace period is these two and five seconds more.
drain:
  # How long a stopping Pod keeps accepting. It must be longer than your balancer takes to notice.
  # `auto` is 30, or 5 if the only way in is a ClusterIP Service with no annotations.
  delaySeconds: auto
  # After that, how long open requests have to finish. A Pod leaves as soon as it has none.
  timeoutSeconds: 240

# Deployment or DaemonSet.
kind: Deployment
replicaCount: 2
minReadySeconds: 5
# Default: start a new Pod before stopping an old one, unless host ports prevent it.
updateStrategy: {}

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCPUUtilizationPercentage: 70
  # 0 is no target.
  targetMemoryUtilizationPercentage: 0
  behavior: {}

# For a Deployment only.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
  # It wins over maxUnavailable.
  minAvailable: 0

# The namespace must allow them: only the `privileged` Pod Security Standard does.
hostPorts:
  enabled: false
  http: 80
  https: 443

# The namespace must be `privileged` for this too. A port below 1024 then needs `runAsUser: 0`, and
# NET_BIND_SERVICE among the capabilities.
hostNetwork: false
# Default: ClusterFirst, or ClusterFirstWithHostNet with hostNetwork.
dnsPolicy: ""
containerPorts:
  http: 8080
  https: 8443
# For probes and metrics.
adminPort:
  name: admin
  port: 10254

service:
  enabled: true
  # Default: the release's full name.
  name: ""
  type: LoadBalancer
  # Local keeps the client's address.
  externalTrafficPolicy: Local
  annotations: {}
  labels: {}
  loadBalancerIP: ""
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  externalIPs: []
  ipFamilyPolicy: ""
  # 0 leaves one out.
  ports:
    http: 80
    https: 443
  # Say `appProtocol: http` and `https`. Some clouds then order another kind of balancer.
  appProtocol: false
  # By the port's name, such as `22-tcp`. 0 lets Kubernetes choose.
  nodePorts:
    http: 0
    https: 0
  healthCheckNodePort: 0
  # The Pods' ports, by name. Behind a balancer that ends TLS, `https` leads to `http`.
  targetPorts:
    http: http
    https: https
  # Any other field of a Service's spec, such as `sessionAffinity`. Each replaces the chart's own.
  spec: {}

# More Services for the same Pods, such as an internal load balancer's. Each has a `name` and any field of
# `service`. It takes only `type`, `externalTrafficPolicy`, `ports` and `targetPorts` from there.
extraServices: []

# More ports for the container, and for the Service where `servicePort` is given. For example:
#   - {name: secure-http, containerPort: 8081, servicePort: 8443}
# Each may also have `protocol`, `nodePort` and `hostPort`.
extraPorts: []

resources:
  requests:
    cpu: 100m
    memory: 64Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# Default, for a Deployment: spread over nodes and zones where that is possible.
topologySpreadConstraints: []
priorityClassName: ""

# Any flag of `postern serve` that has no value above, such as `--host-ownership`.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
extraContainers: []
extraInitContainers: []
# Fields of the Pods' spec that have no value above, such as `hostAliases`.
extraPodSpec: {}

rbac:
  create: true
serviceAccount:
  create: true
  # Default: the release's full name.
  name: ""
  annotations: {}

networkPolicy:
  enabled: false
  # Who may reach the HTTP, HTTPS, Gateway and extra ports, as NetworkPolicy peers. Default: anyone.
  trafficFrom: []
  # Who may scrape. Default: any Pod in the cluster.
  metricsFrom:
    - namespaceSelector: {}
  # With any rule here, all other egress is denied: allow the API server, DNS and every backend.
  egress: []

# The first two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  metricRelabelings: []
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
