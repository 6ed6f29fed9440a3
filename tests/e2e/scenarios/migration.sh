#!/usr/bin/env bash
# docs/migrating.md as it is written, from each shape of ingress-nginx, under load through its balancers.

export IMAGE=localhost/postern:test
fixture=$ROOT/tests/e2e/old-controller
ln -s "$ROOT/deploy" deploy
printf '%s\n' https://shop.test/ https://shop.test/cart >urls.txt
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=balancer -keyout - >balancer.pem

# guide HEADING [POSITION]: runs that shell block of the section.
guide() {
    local commands
    commands=$(awk -v heading="$1" -v wanted="${2:-1}" '
        /^```/ { inside = !inside; if (inside && here && $0 == "```sh") count++; next }
        !inside && /^#/ { here = index($0, heading) }
        inside && here && count == wanted' "$ROOT/docs/migrating.md")
    [[ -n $commands ]] || fail "the guide has no block ${2:-1} under $1"
    echo "$commands"
    eval "$commands"
}

# balancer SERVICE ADDRESS [OPTIONS OF PORT 443] [OPTIONS OF THE HTTP PORTS' SERVERS]: haproxy, in front of the node ports.
balancer() {
    ip address replace "$2" dev lo
    give_address ingress-nginx "$1" "$2" Proxy
    printf '%s\n' defaults 'mode tcp' 'retries 0' 'timeout connect 5s' 'timeout client 30s' 'timeout server 30s' \
        'log stderr format raw daemon' 'option tcplog' 'option dontlog-normal' >"$1.cfg"
    kubectl --namespace ingress-nginx get service "$1" --output json | jq -r --arg node "$NODE_ADDRESS" \
        --arg address "$2" --arg tls "${3-}" --arg server "${4-}" '.spec.ports[] | "listen \(.name)",
        "bind \($address):\(.port) \(if .port == 443 then $tls else "" end)",
        "server node \($node):\(.nodePort) \(if .port == 22 then "" else $server end)"' >>"$1.cfg"
    # A connection that kube-proxy rejects leaves a conntrack entry without NAT. For two minutes, that resets
    # any other connection with the same source port.
    eventually "kube-proxy's rules for $1" says "ingress-nginx/$1:.*DNAT" iptables-save
    daemon haproxy -f "$1.cfg"
    balancers+=($!)
}

head_of() {
    curl --silent --show-error --fail --insecure --max-time 5 --include --header 'Host: shop.test' "$1"
}

# answered_by old|postern URL...
answered_by() {
    for url in "${@:2}"; do
        if [[ $1 == old ]]; then
            eventually "the old Pods at $url" says X-Old-Controller head_of "$url"
        else
            eventually "postern at $url" lacks X-Old-Controller head_of "$url"
        fi
        says '^web-|^[Ll]ocation: https://shop.test/' head_of "$url"
    done
}

# What must never change, of each load balancer's Service.
addresses() {
    kubectl --namespace ingress-nginx get services --output json | jq '.items[] | select(.spec.type == "LoadBalancer") |
        [.metadata.uid, .status, (.spec | del(.selector)), (.metadata.annotations // {} | with_entries(select(.key | test("helm|kubectl") | not)))]'
}

# move CLASS URL...: the whole guide for the first controller, with one roll-back.
move() {
    local urls=("${@:2}") before forwards
    answered_by old "${urls[@]}"
    before=$(addresses)
    for url in "${urls[@]}"; do start_load "$url" --header 'Connection: close' --connections 2; done
    guide '1. Run beside it' 1
    guide '1. Run beside it' 2
    answered_by old "${urls[@]}"

    guide '2. Compare' 1
    forwards=$(jobs -p)
    guide '2. Compare' 2
    forwards=$(jobs -p | grep -vxF "$forwards")
    for port in 8001 8002; do eventually "the port-forward" says ":$port " ss --listening --tcp --numeric; done
    guide '2. Compare' 3
    xargs kill <<<"$forwards" || true

    guide '3. Take over'
    answered_by postern "${urls[@]}"
    guide 'Roll back'
    answered_by old "${urls[@]}"
    guide '3. Take over'
    answered_by postern "${urls[@]}"

    guide '4. Retire' 1
    guide '4. Retire' 2
    rolled_out "$NAMESPACE" "$RELEASE"
    answered_by postern "${urls[@]}"
    end_load "the move of $CONTROLLER ($shape)"

    diff <(echo "$before") <(addresses)
    local old
    old=$(jq -r .old_release plan.json)
    lacks "^$old\$" helm list --short --namespace ingress-nginx
    lacks / kubectl get --all-namespaces --output name --selector "app.kubernetes.io/instance=$old" \
        all,configmaps,serviceaccounts,clusterroles,ingressclasses,validatingwebhookconfigurations
    local host=${urls[0]#*//}
    eventually "the status" says "${host%/}" kubectl --namespace shop get ingress "$1"
}

for shape in default aws external; do
    balancers=()
    kubectl create namespace ingress-nginx
    kubectl --namespace shop create ingress nginx --class nginx --rule 'shop.test/*=web:80'
    case $shape in
    default)
        helm install ingress-nginx "$fixture" --namespace ingress-nginx
        balancer ingress-nginx-controller 10.98.0.1
        move nginx http://10.98.0.1/ https://10.98.0.1/
        ;;
    aws)
        # It is published as plain manifests.
        helm template ingress-nginx "$fixture" --namespace ingress-nginx --values "$fixture/shapes/aws.yaml" | kubectl apply --filename -
        balancer ingress-nginx-controller 10.98.0.1 "ssl crt $PWD/balancer.pem"
        move nginx https://10.98.0.1/ http://10.98.0.1/
        says '^HTTP/1.1 308' head_of http://10.98.0.1/
        ;;
    external)
        kubectl --namespace shop create ingress nginx-internal --class nginx-internal --rule 'shop.test/*=web:80'
        kubectl --namespace ingress-nginx create secret tls default-tls --cert balancer.pem --key balancer.pem
        helm install ingress-nginx "$fixture" --namespace ingress-nginx --values "$fixture/shapes/external.yaml"
        helm install internal "$fixture" --namespace ingress-nginx --values "$fixture/shapes/internal.yaml"
        balancer ingress-nginx-controller 10.98.0.1 '' send-proxy-v2
        balancer ingress-nginx-controller-internal 10.98.0.2 '' send-proxy
        balancer internal-controller 10.98.0.3
        move nginx https://10.98.0.1/ http://10.98.0.2/ http://10.98.0.1:22/
        says '^[Xx]-[Ee]dge: external' head_of https://10.98.0.1/
        move nginx-internal http://10.98.0.3/
        ;;
    esac
    # The old webhook would refuse it.
    kubectl --namespace shop annotate ingress nginx moved=yes
    kill "${balancers[@]}"
    kubectl --namespace shop delete ingresses --all
    helm list --short --namespace ingress-nginx | xargs helm uninstall --namespace ingress-nginx
    kubectl --namespace ingress-nginx delete pods --all --grace-period 1
    kubectl delete namespace ingress-nginx
done
