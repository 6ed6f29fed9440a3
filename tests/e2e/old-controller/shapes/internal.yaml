# A second controller, for private networks only.
class: nginx-internal
controller: k8s.io/ingress-nginx-internal
config:
  whitelist-source-range: 10.0.0.0/8,192.0.2.0/24,127.0.0.0/8
