#!/usr/bin/env bash
# From the last release's chart and binary to these, with the values that were stored.

install_postern "$OUT/released/deploy/helm/postern" released
start_load "http://$ADDRESS/"
start_load "https://$ADDRESS/" --header 'Connection: close'
helm upgrade postern "$ROOT/deploy/helm/postern" --namespace postern --reuse-values --set image.repository=localhost/postern
rolled_out postern postern
end_load "the upgrade"
lacks released kubectl --namespace postern get pods --output 'jsonpath={..image}'
says "$ADDRESS" kubectl --namespace shop get ingress web
eventually "the new webhook" says denied kubectl --namespace shop annotate ingress web --dry-run=server \
    nginx.ingress.kubernetes.io/whitelist-source-range=10.0.0/8
remove_postern
