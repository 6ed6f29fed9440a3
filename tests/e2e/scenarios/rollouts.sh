#!/usr/bin/env bash
# postern's Pods are replaced, and then a backend's, under kept and new connections.

install_postern "$ROOT/deploy/helm/postern" postern
for deployment in postern/postern shop/web; do
    namespace=${deployment%/*}
    before=$(kubectl --namespace "$namespace" get pods --output name)
    start_load "http://$ADDRESS/"
    start_load "https://$ADDRESS/" --header 'Connection: close'
    kubectl --namespace "$namespace" rollout restart "deployment/${deployment#*/}"
    rolled_out "$namespace" "${deployment#*/}"
    end_load "a rollout of $deployment"
    lacks "$before" kubectl --namespace "$namespace" get pods --output name
done
remove_postern
