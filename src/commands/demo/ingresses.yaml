apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations:
    postern.ingress.kubernetes.io/request-headers: '{"set":[{"name":"X-Env","value":"demo"}],"remove":["X-Debug"]}'
spec:
  rules:
    - host: shop.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: site, port: {number: 80}}}}
          - {path: /api, pathType: Prefix, backend: {service: {name: api, port: {number: 80}}}}
          - {path: /api, pathType: Exact, backend: {service: {name: api-index, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: tenants
spec:
  rules:
    - host: "*.apps.test"
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: tenants, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: checkout
  annotations:
    postern.ingress.kubernetes.io/https-redirect: "true"
spec:
  tls:
    - {hosts: [pay.test], secretName: pay}
  rules:
    - host: pay.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: checkout, port: {number: 80}}}}
