package metrics

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/mangrove-sp/mangrove/transport"
)

// Health answers 200, or 503 while one of the sockets has an endpoint that is dialled and
// has no link, or is closed. The text then names each such endpoint and its last error.
func Health(sockets ...Socket) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var lines []string
		for _, socket := range sockets {
			stats := socket.Stats()
			for _, e := range down(&stats) {
				line := fmt.Sprintf("%q has no link", e.URL)
				if e.Err != nil {
					line += fmt.Sprintf(": %q", e.Err) // it may quote a peer
				}
				lines = append(lines, line)
			}
		}
		if len(lines) > 0 {
			http.Error(w, strings.Join(lines, "\n"), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
}

func down(stats *transport.Stats) (endpoints []transport.EndpointStats) {
	for _, e := range stats.Endpoints {
		if e.State == transport.Dialling || e.State == transport.Closed {
			endpoints = append(endpoints, e)
		}
	}
	return endpoints
}
