#!/usr/bin/env bash
# The webhook through kubectl, a low port, and the admin page and the tail through a port-forward.

install_postern "$ROOT/deploy/helm/postern" postern --set 'tcp.22=shop/web:80,config.proxy-body-size=2m'
typo=(kubectl --namespace shop annotate ingress web nginx.ingress.kubernetes.io/whitelist-source-range=10.0.0/8)
eventually "the webhook" says denied "${typo[@]}" --dry-run=server
says 'denied the request: .*10\.0\.0/8.*Fix' "${typo[@]}"
says ^web- get shop.test
says 'denied the request: .*whitelist-source-range' kubectl --namespace postern patch configmap postern-config \
    --patch '{"data": {"whitelist-source-range": "office"}}'
says '^Warning: .*later' kubectl --namespace shop create ingress early --class postern --rule 'early.test/*=later:80'
kubectl --namespace shop get ingress early
says ^web- curl --silent --max-time 5 "http://$ADDRESS:22/"

kubectl --namespace postern port-forward deployment/postern 10254 &
forward=$!
eventually "the admin page" says '<title>' curl --silent http://127.0.0.1:10254/
says shop.test postern routes --admin 127.0.0.1:10254
kill "$forward"
tailed=$(mktemp)
postern tail --host shop.test --count 1 --output json >"$tailed" &
tail=$!
# shellcheck disable=SC2016
eventually "a request in the tail" says '"pod":"web-.*"replica":"postern-' sh -c 'curl --silent --header "Host: shop.test" "$0" >/dev/null; cat "$1"' \
    "http://$ADDRESS/" "$tailed"
wait "$tail"
rm "$tailed"
pod=$(kubectl --namespace postern get pods --output 'jsonpath={.items[0].status.podIP}')
says 403 curl --silent --output /dev/null --write-out '%{http_code}' "http://$pod:10254/"

kubectl --namespace postern scale deployment postern --replicas 0
eventually "postern to stop" lacks postern- kubectl --namespace postern get pods
"${typo[@]}"
remove_postern
