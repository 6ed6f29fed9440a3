package node

// A Pod's one container is a process with its own network and its own /etc and /run.

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Outside, with the process's id and the Pod's address.
const plugIn = `
ip link add "pod$1" type veth peer name eth0 netns "$1"
ip address add ` + nodeAddress + ` peer "$2" dev "pod$1"
ip link set "pod$1" up`

// Inside, with the Pod's address, its folder and the command. The end of stdin says that it is plugged in.
const enter = `
cat
ip link set lo up
ip address add "$1" peer ` + nodeAddress + ` dev eth0
ip link set eth0 up
ip route add default via ` + nodeAddress + `
mount --no-mtab --bind "$2/run" /run
mount --no-mtab --bind "$2/etc" /etc
shift 2
exec "$@"`

type container struct {
	name, address string
	log           *podLog
	stop          context.CancelFunc
	crashed       atomic.Bool
}

func (n *Node) start(ctx context.Context, pod *corev1.Pod) (*container, error) {
	if len(pod.Spec.Containers) != 1 {
		return nil, fmt.Errorf("it has %d containers, and this node runs one", len(pod.Spec.Containers))
	}
	spec := &pod.Spec.Containers[0]
	image, _, _ := strings.Cut(spec.Image, ":")
	program, known := n.options.Programs[image]
	if !known {
		return nil, fmt.Errorf("no program stands for the image %s", image)
	}
	c := &container{name: pod.Namespace + "/" + pod.Name, address: n.lastPod.Next().String(), log: &podLog{}, stop: func() {}}

	folder := filepath.Join(n.options.Folder, c.name)
	if err := n.writeVolumes(ctx, pod, folder); err != nil {
		return nil, err
	}
	variables, err := environment(pod)
	if err != nil {
		return nil, err
	}
	if c.log.file, err = os.Create(filepath.Join(folder, "log")); err != nil {
		return nil, err
	}
	ctx, c.stop = context.WithCancel(ctx)
	command := exec.CommandContext(ctx, "sh", append([]string{"-ec", enter, "sh", c.address, folder, program}, arguments(spec)...)...)
	command.Env, command.Stdout, command.Stderr = variables, c.log, c.log
	command.SysProcAttr = &syscall.SysProcAttr{
		Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
	}
	gate, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	defer gate.Close()
	if err := command.Start(); err != nil {
		return nil, err
	}
	go func() {
		fmt.Fprintln(c.log.file, "the container ended:", command.Wait())
		c.log.file.Close()
		c.crashed.Store(ctx.Err() == nil)
	}()
	return c, shell(plugIn, strconv.Itoa(command.Process.Pid), c.address)
}

// underEtc moves a volume, since a mount anywhere else could hide the programs.
func underEtc(path string) string {
	return filepath.Join("/etc", strings.TrimPrefix(path, "/etc/"))
}

func arguments(spec *corev1.Container) (all []string) {
	for _, argument := range spec.Args {
		for _, mount := range spec.VolumeMounts {
			if strings.HasPrefix(argument, mount.MountPath+"/") {
				argument = underEtc(argument)
			}
		}
		all = append(all, argument)
	}
	return all
}

func environment(pod *corev1.Pod) ([]string, error) {
	variables := []string{"PATH=" + os.Getenv("PATH"), "KUBERNETES_SERVICE_HOST=" + apiAddress, "KUBERNETES_SERVICE_PORT=443"}
	fields := map[string]string{"metadata.name": pod.Name, "metadata.namespace": pod.Namespace}
	for _, variable := range pod.Spec.Containers[0].Env {
		value := variable.Value
		if source := variable.ValueFrom; source != nil {
			if source.FieldRef == nil || fields[source.FieldRef.FieldPath] == "" {
				return nil, fmt.Errorf("this node cannot fill the variable %s", variable.Name)
			}
			value = fields[source.FieldRef.FieldPath]
		}
		variables = append(variables, variable.Name+"="+value)
	}
	return variables, nil
}

// writeVolumes writes the Secrets, the ConfigMaps and the ServiceAccount's token as they are now.
func (n *Node) writeVolumes(ctx context.Context, pod *corev1.Pod, folder string) error {
	files := map[string][]byte{"/etc/hostname": []byte(pod.Name), "/run/.keep": nil}
	if account := pod.Spec.ServiceAccountName; account != "" {
		accounts := n.client.CoreV1().ServiceAccounts(pod.Namespace)
		issued, err := accounts.CreateToken(ctx, account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		const at = "/run/secrets/kubernetes.io/serviceaccount/"
		files[at+"token"], files[at+"ca.crt"], files[at+"namespace"] = []byte(issued.Status.Token), n.authority, []byte(pod.Namespace)
	}
	for _, volume := range pod.Spec.Volumes {
		content, err := n.content(ctx, pod.Namespace, volume)
		if err != nil {
			return err
		}
		for _, mount := range pod.Spec.Containers[0].VolumeMounts {
			if mount.Name != volume.Name || content == nil {
				continue
			}
			for name, data := range content {
				files[filepath.Join(underEtc(mount.MountPath), name)] = data
			}
		}
	}
	for name, data := range files {
		path := filepath.Join(folder, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// content gives a volume's files by name, or nil for an emptyDir.
func (n *Node) content(ctx context.Context, namespace string, volume corev1.Volume) (map[string][]byte, error) {
	data, items := map[string][]byte{}, []corev1.KeyToPath(nil)
	switch {
	case volume.EmptyDir != nil:
		return nil, nil
	case volume.Secret != nil:
		secret, err := n.client.CoreV1().Secrets(namespace).Get(ctx, volume.Secret.SecretName, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		data, items = secret.Data, volume.Secret.Items
	case volume.ConfigMap != nil:
		configMap, err := n.client.CoreV1().ConfigMaps(namespace).Get(ctx, volume.ConfigMap.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		for key, text := range configMap.Data {
			data[key] = []byte(text)
		}
		items = volume.ConfigMap.Items
	default:
		return nil, fmt.Errorf("this node cannot mount the volume %s", volume.Name)
	}
	if items == nil {
		return data, nil
	}
	chosen := map[string][]byte{}
	for _, item := range items {
		chosen[item.Path] = data[item.Key]
	}
	return chosen, nil
}
