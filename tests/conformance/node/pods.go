package node

// The scheduler's and the kubelet's dealings with the API server.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

var prober = http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// Crashed names the Pods whose program ended by itself. Nothing restarts here, so that no crash goes unseen.
func (n *Node) Crashed() (names []string) {
	for _, value := range n.containers.Range {
		if c := value.(*container); c.crashed.Load() {
			names = append(names, c.name)
		}
	}
	return names
}

func (n *Node) syncPods(ctx context.Context) (failures error) {
	wanted := map[any]bool{}
	for _, object := range n.pods.List() {
		pod := object.(*corev1.Pod)
		wanted[pod.UID] = pod.DeletionTimestamp == nil
		if err := n.syncPod(ctx, pod); err != nil && !apierrors.IsConflict(err) {
			failures = errors.Join(failures, fmt.Errorf("Pod %s/%s: %w", pod.Namespace, pod.Name, err))
		}
	}
	for uid, value := range n.containers.Range {
		if !wanted[uid] {
			value.(*container).stop()
		}
	}
	return failures
}

func (n *Node) syncPod(ctx context.Context, pod *corev1.Pod) error {
	pods := n.client.CoreV1().Pods(pod.Namespace)
	value, started := n.containers.Load(pod.UID)
	switch {
	case pod.DeletionTimestamp != nil:
		if err := pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	case pod.Spec.NodeName == "":
		binding := corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
			Target:     corev1.ObjectReference{Kind: "Node", Name: nodeName},
		}
		return pods.Bind(ctx, &binding, metav1.CreateOptions{})
	case !started:
		c, err := n.start(ctx, pod)
		if err != nil {
			return err
		}
		n.containers.Store(pod.UID, c)
		n.lastPod = n.lastPod.Next()
		value = c
	}

	c := value.(*container)
	ready := corev1.ConditionFalse
	if !c.crashed.Load() && passesProbe(&pod.Spec.Containers[0], c.address) {
		ready = corev1.ConditionTrue
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == ready {
			return nil
		}
	}
	pod = pod.DeepCopy()
	pod.Status.Phase, pod.Status.HostIP = corev1.PodRunning, nodeAddress
	pod.Status.PodIP, pod.Status.PodIPs = c.address, []corev1.PodIP{{IP: c.address}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.Now()}}
	_, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func passesProbe(spec *corev1.Container, address string) bool {
	if spec.ReadinessProbe == nil || spec.ReadinessProbe.HTTPGet == nil {
		return true
	}
	probe := spec.ReadinessProbe.HTTPGet
	response, err := prober.Get("http://" + net.JoinHostPort(address, portNumber(spec, probe.Port)) + probe.Path)
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode < http.StatusBadRequest
}

func portNumber(spec *corev1.Container, port intstr.IntOrString) string {
	for _, named := range spec.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			return strconv.Itoa(int(named.ContainerPort))
		}
	}
	return port.String()
}
