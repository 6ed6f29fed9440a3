# References across namespaces, to what is missing, and under a BackendTLSPolicy.
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: postern
  tls: {backend: {clientCertificateRef: {name: gone}}}
  listeners:
  - {name: http, protocol: HTTP, port: 80}
  - {name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: tls, namespace: other}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: ReferenceGrant
metadata: {name: routes, namespace: other}
spec:
  from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: default}]
  to: [{group: "", kind: Service, name: app}, {group: "", kind: Secret}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: whole, creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  targetRefs: [{group: "", kind: Service, name: app}]
  validation: {hostname: whole.test, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: rival}
spec:
  targetRefs: [{group: "", kind: Service, name: app}]
  validation: {hostname: rival.test, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: port}
spec:
  targetRefs: [{group: "", kind: Service, name: app, sectionName: tls}]
  validation: {hostname: port.test, wellKnownCACertificates: System}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: broken, namespace: other}
spec:
  targetRefs: [{group: "", kind: Service, name: app, sectionName: tls}]
  validation: {hostname: a.test, caCertificateRefs: [{group: "", kind: ConfigMap, name: gone}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: site}
spec:
  parentRefs: [{name: edge}]
  rules:
  - matches: [{path: {value: /granted}}]
    backendRefs:
    - {name: app, namespace: other, port: 80, weight: 3}
    - {name: secret, namespace: other, port: 80}
    - {name: app, namespace: other, port: 443}
  - matches: [{path: {value: /tls}}]
    backendRefs: [{name: app, port: 80}, {name: app, port: 443}]
  - matches: [{path: {value: /invalid}}]
    backendRefs:
    - {name: gone, port: 80}
    - {name: app, namespace: other, port: 81}
    - {name: app}
    - {group: example.com, kind: Bucket, name: files}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: rpc}
spec:
  parentRefs: [{name: edge}]
  hostnames: [rpc.test]
  rules: [{backendRefs: [{name: app, namespace: other, port: 80}]}]
