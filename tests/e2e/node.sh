#!/usr/bin/env bash
# A cluster of one node: the real control plane, containerd, kubelet and kube-proxy. It has no cgroups and no DNS.

NODE_ADDRESS=10.0.0.2
node=/run/node

start_node() {
    mount --make-rshared /
    for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$folder"; done
    mkdir -p "$node/cni" "$HOME"
    hostname node
    ip link set lo up
    ip link add eth0 type veth peer name nowhere
    ip address add "$NODE_ADDRESS/24" dev eth0
    ip link set eth0 up && ip link set nowhere up
    ip route add default via 10.0.0.1
    echo 1 >/proc/sys/net/ipv4/ip_forward

    start_runtime
    start_control_plane
    start_kubelet
    eventually "the node to register" kubectl get node node
    kubectl wait node/node --for condition=Ready --timeout 90s
}

start_control_plane() {
    openssl genrsa -out "$node/accounts.key" 2048
    echo 'admin,admin,admin,system:masters' >"$node/tokens"
    daemon etcd --data-dir "$node/etcd" --unsafe-no-fsync
    daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$node" --token-auth-file "$node/tokens" \
        --advertise-address "$NODE_ADDRESS" --service-cluster-ip-range 10.96.0.0/16 --authorization-mode RBAC \
        --service-account-issuer https://kubernetes.default.svc --service-account-key-file "$node/accounts.key" \
        --service-account-signing-key-file "$node/accounts.key" --kubelet-preferred-address-types InternalIP
    eventually "the API server's certificate" test -s "$node/apiserver.key"
    kubectl config set-cluster node --server "https://$NODE_ADDRESS:6443" --certificate-authority "$node/apiserver.crt" --embed-certs
    kubectl config set-credentials admin --token admin
    kubectl config set-context node --cluster node --user admin
    kubectl config use-context node
    eventually "the API server" kubectl get --raw /readyz
    local shared=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
    daemon kube-controller-manager "${shared[@]}" --root-ca-file "$node/apiserver.crt" \
        --service-account-private-key-file "$node/accounts.key" --flex-volume-plugin-dir "$node/flex"
    daemon kube-scheduler "${shared[@]}"
}

start_runtime() {
    cat >"$node/cni/bridge.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/16"}}]}
END
    cat >"$node/containerd.toml" <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
sandbox_image = "localhost/nginx:v1.15.1"
containerd.snapshotter = "native"
cni = {bin_dir = "$(dirname "$(command -v host-local)")", conf_dir = "$node/cni"}
END
    daemon containerd --config "$node/containerd.toml"
    eventually "containerd" ctr version
    for image in "$OUT"/images/*.tar; do
        ctr --namespace k8s.io images import --snapshotter native "$image"
    done
}

start_kubelet() {
    cat >"$node/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failCgroupV1: false
failSwapOn: false
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: $node/flex
END
    daemon kubelet --config "$node/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "$NODE_ADDRESS"
    daemon kube-proxy --kubeconfig "$KUBECONFIG" --feature-gates KubeletInUserNamespace=true --proxy-mode iptables \
        --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 \
        --conntrack-tcp-timeout-close-wait 0 --iptables-localhost-nodeports=false
}
