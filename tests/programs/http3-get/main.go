// Command http3-get sends one request with quic-go's HTTP/3 client, and prints the response as JSON.
//
//	http3-get ADDRESS URL [BODY]
package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"strings"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

func main() {
	transport := &http3.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		Dial: func(ctx context.Context, _ string, config *tls.Config, options *quic.Config) (*quic.Conn, error) {
			return quic.DialAddr(ctx, os.Args[1], config, options)
		},
	}
	defer transport.Close()
	method, body := http.MethodGet, io.Reader(nil)
	if len(os.Args) > 3 {
		method, body = http.MethodPost, strings.NewReader(os.Args[3])
	}
	hints := []string{}
	trace := &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
		hints = append(hints, header.Values("Link")...)
		return nil
	}}
	request := must(http.NewRequestWithContext(httptrace.WithClientTrace(context.Background(), trace), method, os.Args[2], body))
	response := must((&http.Client{Transport: transport, Timeout: 30 * time.Second}).Do(request))
	result := map[string]any{
		"protocol": response.Proto, "status": response.StatusCode, "hints": hints, "body": string(must(io.ReadAll(response.Body))),
	}
	fmt.Printf("%s\n", must(json.Marshal(result)))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
