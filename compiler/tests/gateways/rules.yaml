# The order of precedence across routes, and rules that cannot be served as they are written.
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: postern
  listeners:
  - {name: http, protocol: HTTP, port: 80}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: z-older, creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  parentRefs: [{name: edge}]
  hostnames: [order.test]
  rules:
  - backendRefs: [{name: app, port: 80}]
  - matches:
    - {path: {value: /a}}
    - {path: {value: /a}, queryParams: [{name: q, value: "1"}]}
    - {path: {type: RegularExpression, value: /a.*}}
    backendRefs: [{name: app, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: a-younger}
spec:
  parentRefs: [{name: edge}]
  hostnames: [order.test]
  rules:
  - matches:
    - {path: {value: /a/}}
    - {path: {value: /a}, headers: [{name: h, value: "1"}]}
    - {path: {value: /a}, method: GET}
    - {path: {value: /a/longer}}
    - {path: {type: Exact, value: /}}
    backendRefs: [{name: app, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: faults}
spec:
  parentRefs: [{name: edge}]
  hostnames: [faults.test]
  rules:
  - matches: [{path: {type: RegularExpression, value: /(}}, {path: {value: /kept}}]
    backendRefs: [{name: app, port: 80}]
    timeouts: {request: soon}
    sessionPersistence: {type: Cookie}
  - matches: [{path: {type: Exact, value: /prefix}}]
    filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}]
    backendRefs: [{name: app, port: 80}]
  - matches: [{path: {value: /framing}}]
    filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: Content-Length, value: "0"}]}}]
    backendRefs: [{name: app, port: 80}]
  - matches: [{path: {value: /typo}}]
    filter: []
    backendRefs:
    - {name: app, port: 80, filters: [{type: CORS, cors: {}}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: all-wrong}
spec:
  parentRefs: [{name: edge}]
  hostnames: [wrong.test]
  rules:
  - filters:
    - {type: RequestRedirect, requestRedirect: {scheme: https}}
    - {type: URLRewrite, urlRewrite: {hostname: a.test}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: extension}
spec:
  parentRefs: [{name: edge}]
  hostnames: [extension.test]
  rules:
  - filters: [{type: ExtensionRef, extensionRef: {group: example.com, kind: Auth, name: staff}}]
    backendRefs: [{name: app, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: empty}
spec:
  parentRefs: [{name: edge}]
  hostnames: [empty.test]
