apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: site
  namespace: blog
spec:
  rules:
    - host: blog.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: site, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: admin
  namespace: blog
  annotations:
    nginx.ingress.kubernetes.io/allowlist-source-range: 10.0.0.0/8
spec:
  rules:
    - host: blog.example.com
      http:
        paths:
          - {path: /wp-admin, pathType: Prefix, backend: {service: {name: site, port: {number: 80}}}}
---
apiVersion: v1
kind: Service
metadata: {name: site, namespace: blog}
spec:
  ports: [{name: http, port: 80}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: site
  namespace: blog
  labels: {kubernetes.io/service-name: site}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
  - addresses: [10.244.1.7]
