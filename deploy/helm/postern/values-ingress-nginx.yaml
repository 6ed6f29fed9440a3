# postern beside ingress-nginx: it serves the same Ingresses, leaves their status alone, and gets no outside traffic.
# Install it in the old controller's namespace. `postern import` writes fuller values: see docs/migrating.md.

# Yours: none is published.
image:
  repository: postern

dialect: ingress-nginx

# The old controller's class, as `kubectl get ingressclass` shows it.
ingressClass:
  create: false
  name: nginx
  controller: k8s.io/ingress-nginx

# Two controllers that both write status overwrite each other, and DNS records follow.
status:
  enabled: false

# The old Service keeps the load balancer and its address.
service:
  type: ClusterIP

# For that load balancer, which the chart cannot see.
drain:
  delaySeconds: 30

accessLog:
  format: nginx

extraArgs:
  - --configmap=ingress-nginx/ingress-nginx-controller
  - --nginx-metrics
  # Copy those that the old controller has:
  # - --watch-ingress-without-class
  # - --enable-ssl-passthrough
  # - --default-ssl-certificate=NAMESPACE/NAME
  # - --default-backend-service=NAMESPACE/NAME
