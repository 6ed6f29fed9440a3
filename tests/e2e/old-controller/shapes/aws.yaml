# A network load balancer ends TLS. Its port 80 leads to a server that only redirects.
config:
  http-snippet: |
    server {
      listen 2443;
      return 308 https://$host$request_uri;
    }
  proxy-real-ip-cidr: 10.0.0.0/8
  use-forwarded-headers: "true"
services:
  controller:
    policy: Local
    annotations:
      service.beta.kubernetes.io/aws-load-balancer-connection-idle-timeout: "60"
      service.beta.kubernetes.io/aws-load-balancer-ssl-cert: arn:aws:acm:us-west-2:000000000000:certificate/example
      service.beta.kubernetes.io/aws-load-balancer-ssl-ports: https
      service.beta.kubernetes.io/aws-load-balancer-type: nlb
    targets: {http: tohttps, https: http}
containerPorts: {https: 80, tohttps: 2443}
