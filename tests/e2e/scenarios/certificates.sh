#!/usr/bin/env bash
# cert-manager gets a certificate from Pebble through postern, with HTTP-01, and renews it.

install_postern "$ROOT/deploy/helm/postern" postern
kubectl apply --server-side --filename "$OUT/cert-manager"
kubectl wait --for condition=Established --filename "$OUT/cert-manager"
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=pebble -addext subjectAltName=IP:127.0.0.1 -keyout pebble.key -out pebble.crt
cat >pebble.json <<END
{"pebble": {"listenAddress": "127.0.0.1:14000", "managementListenAddress": "127.0.0.1:15000", "httpPort": 80, "tlsPort": 443,
  "certificate": "pebble.crt", "privateKey": "pebble.key", "profiles": {"default": {"validityPeriod": 86400}}}}
END
daemon pebble-challtestsrv -defaultIPv4 "$ADDRESS" -defaultIPv6 '' -doh '' -http01 '' -https01 '' -tlsalpn01 ''
started=($!)
PEBBLE_VA_NOSLEEP=1 PEBBLE_WFE_NONCEREJECT=0 PEBBLE_AUTHZREUSE=0 daemon pebble -config pebble.json -dnsserver 127.0.0.1:8053
started+=($!)
eventually "Pebble" curl --fail --silent --cacert pebble.crt --output root.crt https://127.0.0.1:15000/roots/0
daemon issuer --kubeconfig "$KUBECONFIG" --solver-image localhost/solver:test --nameserver 127.0.0.1:8053
started+=($!)

kubectl apply --filename - <<END
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: pebble, namespace: shop}
spec:
  acme:
    server: https://127.0.0.1:14000/dir
    caBundle: $(base64 --wrap 0 pebble.crt)
    privateKeySecretRef: {name: account}
    solvers: [{http01: {ingress: {ingressClassName: postern, serviceType: ClusterIP}}}]
END
kubectl --namespace shop wait issuer/pebble --for condition=Ready --timeout 60s
kubectl --namespace shop create ingress secure --class postern --rule 'secure.test/*=web:80,tls=secure-tls' \
    --annotation cert-manager.io/issuer=pebble --annotation nginx.ingress.kubernetes.io/force-ssl-redirect=true

# The serial number of a certificate that Pebble's root vouches for, on a request that the backend answers.
served() {
    curl --fail --silent --cacert root.crt --resolve "secure.test:443:$ADDRESS" --write-out '%{certs}' https://secure.test/ >response &&
        grep -q ^web- response && grep -m 1 '^Serial Number' response
}
eventually "the certificate" served
eventually "the challenge to be cleared" lacks cm-acme kubectl --namespace shop get ingresses,pods
first=$(served)

start_load "https://$ADDRESS/" --header 'Connection: close'
# As `cmctl renew` does.
kubectl --namespace shop patch certificate secure-tls --subresource status --type json --patch \
    '[{"op": "add", "path": "/status/conditions/-", "value": {"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"}}]'
eventually "the renewed certificate" lacks "$first" served
end_load "the renewal"
eventually "the challenge to be cleared" lacks secure-tls kubectl --namespace shop get challenges
kill "${started[@]}"
remove_postern
