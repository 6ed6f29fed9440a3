package node

// The kubelet's log endpoint, through which the suite sees mirrored requests.

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// podLog keeps a container's output with its times, and copies it to a file.
type podLog struct {
	file   *os.File
	mutex  sync.Mutex
	writes []logWrite
}

type logWrite struct {
	at   time.Time
	text []byte
}

func (l *podLog) Write(text []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.writes = append(l.writes, logWrite{time.Now(), slices.Clone(text)})
	return l.file.Write(text)
}

func (l *podLog) since(start time.Time) (text []byte) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, write := range l.writes {
		if !write.at.Before(start) {
			text = append(text, write.text...)
		}
	}
	return text
}

// serveLogs returns its port. The API server does not verify a kubelet's certificate unless it is told to.
func (n *Node) serveLogs() (int32, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(nodeAddress, "0"))
	if err != nil {
		return 0, err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", n.answerWithLog)
	server := httptest.Server{Listener: listener, Config: &http.Server{Handler: routes}}
	server.StartTLS()
	return int32(listener.Addr().(*net.TCPAddr).Port), nil
}

func (n *Node) answerWithLog(response http.ResponseWriter, request *http.Request) {
	var start time.Time
	if text := request.FormValue("sinceTime"); text != "" {
		if err := start.UnmarshalText([]byte(text)); err != nil {
			http.Error(response, err.Error(), http.StatusBadRequest)
			return
		}
	}
	if pod, found, _ := n.pods.GetByKey(request.PathValue("namespace") + "/" + request.PathValue("pod")); found {
		if c, started := n.containers.Load(pod.(*corev1.Pod).UID); started {
			response.Write(c.(*container).log.since(start))
			return
		}
	}
	http.NotFound(response, request)
}
