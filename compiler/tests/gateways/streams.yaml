# TCP and UDP may have one port number. A TCP listener shares its port with no other.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: postern
  listeners:
  - {name: tcp, protocol: TCP, port: 53}
  - {name: udp, protocol: UDP, port: 53}
  - {name: quic, protocol: UDP, port: 443}
  - {name: shared, protocol: TCP, port: 443}
  - {name: mixed-tcp, protocol: TCP, port: 81}
  - {name: mixed-http, protocol: HTTP, port: 81}
  - {name: named, protocol: TCP, port: 82, hostname: a.test}
---
apiVersion: v1
kind: Service
metadata: {name: dns}
spec:
  ports: [{port: 53, protocol: UDP}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: UDPRoute
metadata: {name: dns}
spec:
  parentRefs: [{name: edge}]
  rules: [{backendRefs: [{name: dns, port: 53}]}]
---
apiVersion: gateway.networking.k8s.io/v1alpha2
kind: TCPRoute
metadata: {name: dns}
spec:
  parentRefs: [{name: edge, sectionName: tcp}, {name: edge, sectionName: udp}]
  rules: [{backendRefs: [{name: dns, port: 53}]}]
