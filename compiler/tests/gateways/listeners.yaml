# Listeners that are invalid, in conflict or guarded, on Gateways that share one address.
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge, creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  gatewayClassName: postern
  tls:
    frontend:
      default: {}
      perPort:
      - port: 8443
        tls: {validation: {caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}], mode: AllowInsecureFallback}}
      - port: 9443
        tls: {validation: {caCertificateRefs: [{group: "", kind: Service, name: app}]}}
  listeners:
  - {name: http, protocol: HTTP, port: 80}
  - {name: wild, protocol: HTTPS, port: 443, hostname: "*.test", tls: {certificateRefs: [{name: tls}]}}
  - {name: exact, protocol: HTTPS, port: 443, hostname: a.test, tls: {certificateRefs: [{name: tls}]}}
  - {name: pass, protocol: TLS, port: 443, hostname: pass.example, tls: {mode: Passthrough}}
  - {name: mutual, protocol: HTTPS, port: 8443, tls: {certificateRefs: [{name: tls}]}}
  - {name: unguarded, protocol: HTTPS, port: 9443, tls: {certificateRefs: [{name: tls}]}}
  - {name: twin-a, protocol: HTTP, port: 81, hostname: a.test}
  - {name: twin-b, protocol: HTTP, port: 81, hostname: A.test}
  - {name: mixed-a, protocol: HTTP, port: 82}
  - {name: mixed-b, protocol: HTTPS, port: 82, hostname: a.test, tls: {certificateRefs: [{name: tls}]}}
  - {name: sctp, protocol: example.com/sctp, port: 80}
  - {name: ended, protocol: TLS, port: 83, tls: {certificateRefs: [{name: tls}]}}
  - {name: no-secret, protocol: HTTPS, port: 84, tls: {certificateRefs: [{name: gone}]}}
  - {name: kinds, protocol: HTTP, port: 85, allowedRoutes: {kinds: [{kind: TCPRoute}, {kind: GRPCRoute}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: younger}
spec:
  gatewayClassName: postern
  listeners:
  - {name: taken, protocol: HTTP, port: 80}
  - {name: free, protocol: HTTP, port: 80, hostname: b.test}
  - {name: plain, protocol: HTTP, port: 443}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: named}
spec:
  gatewayClassName: postern
  addresses: [{type: NamedAddress, value: front}]
  listeners: [{name: http, protocol: HTTP, port: 86}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: overlapping}
spec:
  gatewayClassName: postern
  listeners:
  - {name: wide-certificate, protocol: HTTPS, port: 444, hostname: b.test, tls: {certificateRefs: [{name: tls}]}}
  - {name: narrow-certificate, protocol: HTTPS, port: 444, hostname: a.test, tls: {certificateRefs: [{name: a.test}]}}
  - {name: apart, protocol: HTTPS, port: 444, hostname: a.example, tls: {certificateRefs: [{name: a.example}]}}
  - {name: wide-name, protocol: HTTPS, port: 445, hostname: "*.example", tls: {certificateRefs: [{name: b.example}]}}
  - {name: narrow-name, protocol: HTTPS, port: 445, hostname: a.example, tls: {certificateRefs: [{name: a.example}]}}
