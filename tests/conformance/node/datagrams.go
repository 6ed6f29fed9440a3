package node

// kube-proxy's part for UDP: each client's datagrams go to one endpoint, until they pause.

import (
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

const flowTimeout = 5 * time.Second

func forwardDatagrams(address string, targets func() []string) (io.Closer, error) {
	front, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	go func() {
		var flows sync.Map
		for buffer := make([]byte, 1<<16); ; {
			length, client, err := front.ReadFrom(buffer)
			if err != nil {
				return
			}
			if _, known := flows.Load(client.String()); !known {
				ready := targets()
				if len(ready) == 0 {
					continue
				}
				server, err := net.Dial("udp", ready[rand.IntN(len(ready))])
				if err != nil {
					continue
				}
				flows.Store(client.String(), server)
				go func() {
					answer(front, client, server)
					flows.Delete(client.String())
				}()
			}
			if server, known := flows.Load(client.String()); known {
				server.(net.Conn).Write(buffer[:length])
			}
		}
	}()
	return front, nil
}

func answer(front net.PacketConn, client net.Addr, server net.Conn) {
	defer server.Close()
	for buffer := make([]byte, 1<<16); ; {
		server.SetReadDeadline(time.Now().Add(flowTimeout))
		length, err := server.Read(buffer)
		if err != nil {
			return
		}
		front.WriteTo(buffer[:length], client)
	}
}
