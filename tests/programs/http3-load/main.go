// Command http3-load keeps requests in flight with quic-go's HTTP/3 client. It prints the number of responses, the
// number of errors, and the 50th and 99th percentile of their latency in microseconds.
//
//	http3-load ADDRESS URL SECONDS [NAME:VALUE]...
package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

const connections, streams = 8, 8

func main() {
	debug.SetGCPercent(800)
	length, err := time.ParseDuration(os.Args[3] + "s")
	request, urlErr := http.NewRequest(http.MethodGet, os.Args[2], nil)
	if err != nil || urlErr != nil {
		log.Fatal("usage: http3-load ADDRESS URL SECONDS [NAME:VALUE]...")
	}
	for _, line := range os.Args[4:] {
		name, value, _ := strings.Cut(line, ":")
		request.Header.Add(name, value)
	}
	var (
		group     sync.WaitGroup
		lock      sync.Mutex
		latencies []int64
		errors    int
	)
	end := time.Now().Add(length)
	for range connections {
		transport := &http3.Transport{
			TLSClientConfig: &tls.Config{InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}},
			Dial: func(ctx context.Context, _ string, config *tls.Config, options *quic.Config) (*quic.Conn, error) {
				return quic.DialAddr(ctx, os.Args[1], config, options)
			},
		}
		defer transport.Close()
		for range streams {
			group.Go(func() {
				for started := time.Now(); started.Before(end); started = time.Now() {
					ok := fetch(transport, request)
					lock.Lock()
					latencies = append(latencies, time.Since(started).Microseconds())
					if !ok {
						errors++
					}
					lock.Unlock()
				}
			})
		}
	}
	group.Wait()
	slices.Sort(latencies)
	count := len(latencies)
	fmt.Println("summary", count, errors, latencies[count/2], latencies[count*99/100])
}

func fetch(transport *http3.Transport, request *http.Request) bool {
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err == nil && response.StatusCode == http.StatusOK
}
