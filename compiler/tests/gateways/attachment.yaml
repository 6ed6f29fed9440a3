# Which Gateways are ours, and which listeners take a route.
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: postern}
spec:
  controllerName: postern.dev/gateway-controller
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: tuned}
spec:
  controllerName: postern.dev/gateway-controller
  parametersRef: {group: example.com, kind: Tuning, name: fast}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: theirs}
spec:
  controllerName: example.com/other
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: tuned}
spec:
  gatewayClassName: tuned
  listeners: [{name: http, protocol: HTTP, port: 8001}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: theirs}
spec:
  gatewayClassName: theirs
  listeners: [{name: http, protocol: HTTP, port: 8002}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: postern
  listeners:
  - {name: wild, protocol: HTTP, port: 80, hostname: "*.shop.test"}
  - name: open
    protocol: HTTP
    port: 8080
    allowedRoutes: {namespaces: {from: All}, kinds: [{kind: HTTPRoute}]}
  - name: unseen
    protocol: HTTP
    port: 8081
    allowedRoutes:
      namespaces:
        from: Selector
        selector: {matchExpressions: [{key: banned, operator: DoesNotExist}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: names, creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  parentRefs: [{name: edge, port: 80}, {name: theirs}]
  hostnames: ["*.test", a.b.shop.test, shop.test, other.example]
  rules: [{backendRefs: [{name: app, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: refused}
spec:
  parentRefs:
  - {name: edge, sectionName: none}
  - {name: edge, sectionName: wild, port: 8080}
  - {name: edge, sectionName: wild}
  hostnames: [shop.test]
  rules: [{backendRefs: [{name: app, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: guest, namespace: other}
spec:
  parentRefs:
  - {name: edge, namespace: default}
  - {name: edge, namespace: default, sectionName: unseen}
  rules: [{backendRefs: [{name: app, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: no-valid-name}
spec:
  parentRefs: [{name: edge}]
  hostnames: [192.0.2.1]
  rules: [{backendRefs: [{name: app, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: wrong-kind}
spec:
  parentRefs: [{name: edge, sectionName: open}]
  rules: [{backendRefs: [{name: app, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: younger}
spec:
  parentRefs: [{name: edge, sectionName: wild}, {name: second}]
  hostnames: [rpc.shop.test]
  rules:
  - {backendRefs: [{name: app, port: 80}]}
  - {matches: [{method: {service: Closed}}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: second}
spec:
  gatewayClassName: postern
  listeners: [{name: http, protocol: HTTP, port: 8003}]
