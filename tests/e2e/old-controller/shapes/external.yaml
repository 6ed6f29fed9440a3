# Two balancers that send the PROXY protocol, a TCP service and a header. internal.yaml runs beside it.
replicas: 2
config:
  use-proxy-protocol: "true"
  proxy-real-ip-cidr: 10.0.0.0/8
addHeaders:
  X-Edge: external
tcp:
  "22": shop/web:80
args: [--default-ssl-certificate=$(POD_NAMESPACE)/default-tls, --v=2]
services:
  controller:
    policy: Local
  controller-internal:
    annotations:
      networking.gke.io/load-balancer-type: Internal
    targets: {http: http, https: https}
