apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: store
  namespace: shop
  annotations:
    nginx.ingress.kubernetes.io/rewrite-target: /$2
spec:
  ingressClassName: nginx
  rules:
    - host: shop.test
      http:
        paths:
          - path: /search(/|$)(.*)
            pathType: ImplementationSpecific
            backend: {service: {name: search, port: {name: http}}}
---
apiVersion: v1
kind: Service
metadata: {name: search, namespace: shop}
spec: {ports: [{name: http, port: 8080}]}
