#!/usr/bin/env bash
# What the scenarios share. Descriptor 3 is the terminal.

fail() {
    echo "$*" >&2
    exit 1
}

daemon() {
    "$@" >>"$OUT/logs/$1.log" 2>&1 3>&- &
}

# eventually WHAT COMMAND...
eventually() {
    local deadline=$((SECONDS + 120)) output
    until output=$("${@:2}" 2>&1); do
        ((SECONDS < deadline)) || fail "gave up waiting for $1: $output"
        sleep 0.3
    done
}

# says PATTERN COMMAND...: the command's output has the pattern, whatever its status.
says() {
    local output
    output=$("${@:2}" 2>&1) || true
    grep -qE -- "$1" <<<"$output" || { echo "\`${*:2}\` did not say \`$1\`, but: $output" >&2 && return 1; }
}

lacks() {
    local output
    output=$("${@:2}" 2>&1) && ! grep -E -- "$1" <<<"$output"
}

# rolled_out NAMESPACE DEPLOYMENT: its old Pods have gone too.
rolled_out() {
    kubectl --namespace "$1" rollout status "deployment/$2" --timeout 120s
    eventually "the old Pods of $2 to go" lacks deletionTimestamp kubectl --namespace "$1" get pods --output json
}

# give_address NAMESPACE SERVICE ADDRESS MODE. With the mode VIP, kube-proxy serves the address.
give_address() {
    kubectl --namespace "$1" patch service "$2" --subresource status --type merge \
        --patch "{\"status\": {\"loadBalancer\": {\"ingress\": [{\"ip\": \"$3\", \"ipMode\": \"$4\"}]}}}"
}

ADDRESS=10.97.0.1

# install_postern CHART IMAGE [HELM OPTION]...: with default values but the drain, at $ADDRESS, with one host.
install_postern() {
    kubectl create namespace postern
    kubectl label namespace postern pod-security.kubernetes.io/enforce=restricted
    helm install postern "$1" --namespace postern --set "image.repository=localhost/$2,image.tag=test" \
        --set drain.delaySeconds=5 "${@:3}"
    give_address postern postern "$ADDRESS" VIP
    kubectl --namespace shop create ingress web --class postern --rule 'shop.test/*=web:80'
    rolled_out postern postern
    eventually "the first response" says ^web- get shop.test
}

remove_postern() {
    kubectl --namespace shop delete ingresses --all
    helm uninstall postern --namespace postern
    kubectl --namespace postern delete pods --all --grace-period 1
    kubectl delete namespace postern
}

get() {
    curl --silent --show-error --max-time 5 --header "Host: $1" "${@:2}" "http://$ADDRESS/"
}

loads=()

# start_load URL [WRK OPTION]...: at most 400 requests a second, for at most ten minutes.
start_load() {
    echo 'function delay() return 10 end' >paced.lua
    wrk --threads 1 --connections 4 --duration 10m --timeout 10s --script paced.lua --header 'Host: shop.test' \
        "${@:2}" "$1" >"load-${#loads[@]}.txt" &
    loads+=($!)
}

# end_load WHAT: no request has failed.
end_load() {
    kill -INT "${loads[@]}"
    wait "${loads[@]}"
    loads=()
    cat load-*.txt
    ! grep -qE 'Socket errors|Non-2xx|unable' load-*.txt || fail "requests failed during $1"
    awk -v what="$1" '/requests in/ { sum += $1; if ($1 < 100) exit 1 } END { print "  " what ": " sum " requests, none failed" }' \
        load-*.txt >&3 || fail "the load hardly ran during $1"
    rm load-*.txt
}
