# Both the static and the dynamic configuration. Lines that start with `#log` apply when the access log is on.
global: {checkNewVersion: false, sendAnonymousUsage: false}
log: {level: ERROR}
#log accessLog: {filePath: access.log, format: json}
entryPoints:
  http: {address: "@HTTP@"}
  https: {address: "@HTTPS@"}
serversTransport: {maxIdleConnsPerHost: 256}
providers:
  file: {filename: traefik.yaml, watch: false}

http:
  routers:
    plain: {entryPoints: [http], rule: "Host(`bench.test`)", service: app}
    secure: {entryPoints: [https], rule: "Host(`bench.test`)", service: app, tls: {}}
  services:
    app: {loadBalancer: {servers: [{url: "http://@BACKEND@"}]}}
tls:
  certificates: [{certFile: tls.crt, keyFile: tls.key}]
