# A Gateway comes before its ListenerSets, and an older set before a younger.
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: postern
  allowedListeners: {namespaces: {from: Same}}
  listeners: [{name: http, protocol: HTTP, port: 80, hostname: a.test}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: ListenerSet
metadata: {name: older, creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  parentRef: {name: edge}
  listeners:
  - {name: a, protocol: HTTP, port: 80, hostname: a.test}
  - {name: b, protocol: HTTP, port: 80, hostname: b.test}
---
apiVersion: gateway.networking.k8s.io/v1
kind: ListenerSet
metadata: {name: a-younger}
spec:
  parentRef: {name: edge}
  listeners:
  - {name: b, protocol: HTTP, port: 80, hostname: b.test}
  - {name: tcp, protocol: TCP, port: 80}
---
apiVersion: gateway.networking.k8s.io/v1
kind: ListenerSet
metadata: {name: guest, namespace: other}
spec:
  parentRef: {name: edge, namespace: default}
  listeners: [{name: c, protocol: HTTP, port: 80, hostname: c.test}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: on-set}
spec:
  parentRefs: [{kind: ListenerSet, name: older}, {name: edge, sectionName: b}]
  rules: [{backendRefs: [{name: app, port: 80}]}]
