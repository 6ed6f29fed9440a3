package node

// kube-proxy and the load balancer: each port of each Service address relays to a ready endpoint.

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// The load balancer assigns addresses from its start.
var balancerPool = netip.MustParsePrefix("10.97.0.0/16")

// frontend is one address and port of a Service.
type frontend struct {
	namespace, service, portName, address string
	protocol                              corev1.Protocol
}

func (n *Node) syncServices(ctx context.Context) (failures error) {
	wanted := map[frontend]bool{}
	var unpublished []*corev1.Service
	for _, object := range n.services.List() {
		service := object.(*corev1.Service)
		var addresses []string
		if _, err := netip.ParseAddr(service.Spec.ClusterIP); err == nil && service.Spec.ClusterIP != apiAddress {
			addresses = append(addresses, service.Spec.ClusterIP)
		}
		balancer := n.balancer(service)
		for _, ingress := range balancer {
			addresses = append(addresses, ingress.IP)
		}
		sameAddress := func(a, b corev1.LoadBalancerIngress) bool { return a.IP == b.IP }
		if !slices.EqualFunc(balancer, service.Status.LoadBalancer.Ingress, sameAddress) {
			updated := service.DeepCopy()
			updated.Status.LoadBalancer.Ingress = balancer
			unpublished = append(unpublished, updated)
		}
		for _, port := range service.Spec.Ports {
			for _, address := range addresses {
				wanted[frontend{service.Namespace, service.Name, port.Name, hostPort(address, port.Port), port.Protocol}] = true
			}
		}
	}

	for front, listener := range n.listeners {
		if !wanted[front] {
			listener.Close()
			delete(n.listeners, front)
		}
	}
	for front := range wanted {
		if n.listeners[front] != nil {
			continue
		}
		open := forward
		if front.protocol == corev1.ProtocolUDP {
			open = forwardDatagrams
		}
		listener, err := open(front.address, func() []string { return n.endpoints(front) })
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		n.listeners[front] = listener
	}

	for _, service := range unpublished {
		_, err := n.client.CoreV1().Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// balancer leaves a Service without an address if it asks for one outside the pool, as MetalLB does.
func (n *Node) balancer(service *corev1.Service) []corev1.LoadBalancerIngress {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return nil
	}
	if asked, err := netip.ParseAddr(service.Spec.LoadBalancerIP); err == nil {
		if !balancerPool.Contains(asked) {
			return nil
		}
		return []corev1.LoadBalancerIngress{{IP: asked.String()}}
	}
	if _, assigned := n.balancers[service.UID]; !assigned {
		n.lastBalancer = n.lastBalancer.Next()
		n.balancers[service.UID] = n.lastBalancer
	}
	return []corev1.LoadBalancerIngress{{IP: n.balancers[service.UID].String()}}
}

// endpoints reads the EndpointSlices, where the controller manager has resolved each targetPort.
func (n *Node) endpoints(front frontend) (ready []string) {
	objects, _ := n.slices.ByIndex(cache.NamespaceIndex, front.namespace)
	for _, object := range objects {
		slice := object.(*discoveryv1.EndpointSlice)
		if slice.Labels[discoveryv1.LabelServiceName] != front.service {
			continue
		}
		for _, port := range slice.Ports {
			if port.Port == nil || *port.Name != front.portName {
				continue
			}
			for _, endpoint := range slice.Endpoints {
				if endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready {
					ready = append(ready, hostPort(endpoint.Addresses[0], *port.Port))
				}
			}
		}
	}
	return ready
}

// forward relays each connection to one of the targets of that moment, until the listener is closed.
func forward(address string, targets func() []string) (io.Closer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client.(*net.TCPConn), targets())
		}
	}()
	return listener, nil
}

// relay tries one target only, as kube-proxy does. Where that would refuse a connection, this resets it.
func relay(client *net.TCPConn, targets []string) {
	defer client.Close()
	var server net.Conn
	if len(targets) > 0 {
		server, _ = net.Dial("tcp", targets[rand.IntN(len(targets))])
	}
	if server == nil {
		client.SetLinger(0)
		return
	}
	defer server.Close()
	sent := make(chan struct{})
	go func() {
		pass(server.(*net.TCPConn), client)
		close(sent)
	}()
	pass(client, server.(*net.TCPConn))
	<-sent
}

// pass copies one direction, and passes on how it ended.
func pass(to, from *net.TCPConn) {
	if _, err := io.Copy(to, from); err != nil {
		to.SetLinger(0)
		to.Close()
	}
	to.CloseWrite()
}

func hostPort(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
