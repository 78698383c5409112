package command

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/metrics"
)

// monitored has the process's sockets, which /healthz answers for.
var monitored struct {
	sync.Mutex
	sockets []metrics.Socket
}

// Monitor adds a socket to what --metrics serves.
func Monitor(name string, socket metrics.Socket) {
	prometheus.MustRegister(metrics.NewCollector(name, socket))
	monitored.Lock()
	defer monitored.Unlock()
	monitored.sockets = append(monitored.sockets, socket)
}

func serveHealth(w http.ResponseWriter, r *http.Request) {
	monitored.Lock()
	sockets := monitored.sockets
	if monitored.Unlock(); len(sockets) == 0 {
		http.Error(w, "starting", http.StatusServiceUnavailable)
		return
	}
	metrics.Health(sockets...).ServeHTTP(w, r)
}

// serveMetrics obeys --metrics until the process exits.
func serveMetrics(c *cli.Context) error {
	addr := c.String("metrics")
	if !address.HasPort(addr) {
		return Usagef("--metrics is %q; want host:port, such as 127.0.0.1:9090, or :9090 for every interface", address.Redact(addr))
	}
	ln, err := new(net.ListenConfig).Listen(c.Context, "tcp", strings.TrimPrefix(addr, "*"))
	if err != nil {
		return fmt.Errorf("--metrics: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.HandleFunc("GET /healthz", serveHealth)
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() { Warnf("--metrics: %v", server.Serve(ln)) }()
	Notef("metrics on http://%s/metrics", ln.Addr())
	return nil
}
