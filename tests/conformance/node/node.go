// Package node stands in for a Kubernetes node where there is no container engine. It does the work of the
// scheduler, the kubelet, the network plugin, kube-proxy and a load balancer, as far as the conformance suite
// needs it. It changes the network that it runs in, so that must be a namespace of its own.
package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

const (
	nodeName    = "stand-in"
	nodeAddress = "10.245.0.1"
	// The first of the test cluster's Service addresses, which its API server's certificate names.
	apiAddress = "10.96.0.1"
)

// Pods' addresses follow the node's. Every Service address and load balancer address is local to the node.
const setUp = `
ip address add ` + nodeAddress + ` dev lo
ip address add 10.96.0.0/16 dev lo
ip address add 10.97.0.0/16 dev lo
echo 1 >/proc/sys/net/ipv4/ip_forward`

// Options says what the node runs, and where it keeps its files.
type Options struct {
	// Programs gives the program for each image, named without its tag. With an empty path, the Pod is reported
	// ready and nothing runs.
	Programs map[string]string
	// Folder gets a folder for each Pod, with its volumes and its log.
	Folder string
}

// Node runs every Pod in the cluster and forwards every Service.
type Node struct {
	options   Options
	client    kubernetes.Interface
	authority []byte

	pods, services, slices cache.Indexer
	changed                chan struct{}

	// Each Pod's *container, by UID. The log server reads it too.
	containers            sync.Map
	listeners             map[frontend]io.Closer
	balancers             map[types.UID]netip.Addr
	lastPod, lastBalancer netip.Addr
}

// Start registers the node, and keeps it running until ctx ends. Its Pods end with this process.
func Start(ctx context.Context, config *rest.Config, options Options) (*Node, error) {
	if interfaces, err := net.Interfaces(); err != nil || anyUp(interfaces) {
		return nil, errors.New("the stand-in node needs a network namespace of its own: run scripts/conformance")
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	authority, err := os.ReadFile(config.CAFile)
	if err != nil {
		return nil, err
	}
	n := &Node{
		options:      options,
		client:       client,
		authority:    authority,
		changed:      make(chan struct{}, 1),
		listeners:    map[frontend]io.Closer{},
		balancers:    map[types.UID]netip.Addr{},
		lastPod:      netip.MustParseAddr(nodeAddress),
		lastBalancer: balancerPool.Addr(),
	}
	if err := shell(setUp); err != nil {
		return nil, err
	}
	if err := errors.Join(forwardAPI(config), n.register(ctx)); err != nil {
		return nil, err
	}
	n.pods = n.watch(ctx, client.CoreV1().RESTClient(), "pods", &corev1.Pod{})
	n.services = n.watch(ctx, client.CoreV1().RESTClient(), "services", &corev1.Service{})
	n.slices = n.watch(ctx, client.DiscoveryV1().RESTClient(), "endpointslices", &discoveryv1.EndpointSlice{})
	go n.run(ctx)
	return n, nil
}

// run repeats a failed step on the next round: a Pod often comes before its Secret. The ticks serve the probes.
func (n *Node) run(ctx context.Context) {
	for ticks := time.Tick(500 * time.Millisecond); ctx.Err() == nil; {
		if err := errors.Join(n.syncPods(ctx), n.syncServices(ctx)); err != nil && ctx.Err() == nil {
			fmt.Println("stand-in node:", err)
		}
		select {
		case <-n.changed:
		case <-ticks:
		}
	}
}

func (n *Node) register(ctx context.Context) error {
	port, err := n.serveLogs()
	if err != nil {
		return err
	}
	_, err = n.client.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName},
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nodeAddress}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: port}},
		},
	}, metav1.CreateOptions{})
	return err
}

func (n *Node) watch(ctx context.Context, client cache.Getter, resource string, kind runtime.Object) cache.Indexer {
	notify := func(any) {
		select {
		case n.changed <- struct{}{}:
		default:
		}
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything()),
		ObjectType:    kind,
		Indexers:      cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    notify,
			UpdateFunc: func(_, object any) { notify(object) },
			DeleteFunc: notify,
		},
	})
	go informer.RunWithContext(ctx)
	return store.(cache.Indexer)
}

// forwardAPI lets Pods reach the API server, which listens only on the node's loopback.
func forwardAPI(config *rest.Config) error {
	server, err := url.Parse(config.Host)
	if err != nil {
		return err
	}
	_, err = forward(net.JoinHostPort(apiAddress, "443"), func() []string { return []string{server.Host} })
	return err
}

func anyUp(interfaces []net.Interface) bool {
	for _, found := range interfaces {
		if found.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			return true
		}
	}
	return false
}

func shell(script string, arguments ...string) error {
	output, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, arguments...)...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}
