apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: public, namespace: shop}
spec:
  gatewayClassName: postern
  listeners:
    - {name: http, protocol: HTTP, port: 80, hostname: "*.example.com"}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: api, namespace: shop}
spec:
  parentRefs: [{name: public}]
  hostnames: [api.example.com]
  rules:
    - matches:
        - path: {type: PathPrefix, value: /orders}
          headers: [{name: x-version, value: "2"}]
      backendRefs: [{name: orders-v2, port: 80}]
    - matches:
        - path: {type: PathPrefix, value: /orders}
      filters:
        - type: URLRewrite
          urlRewrite:
            path: {type: ReplacePrefixMatch, replacePrefixMatch: /v1}
      backendRefs: [{name: orders, port: 80}]
      timeouts: {request: 10s}
    - matches:
        - path: {type: RegularExpression, value: "/search(/|$)(.*)"}
      filters:
        - type: URLRewrite
          urlRewrite:
            path: {type: ReplaceFullPath, replaceFullPath: /$2}
      backendRefs: [{name: search, port: 80}]
