// Package metrics shows a socket's figures to Prometheus, and its health to a
// load balancer or an orchestrator. No other package links Prometheus's client.
package metrics

import (
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/mangrove-sp/mangrove/transport"
)

// A Socket is a socket of any pattern.
type Socket interface{ Stats() transport.Stats }

// A figure is one series of a socket.
type figure struct {
	name, help string
	value      func(*transport.Stats) float64
}

// isCounter follows Prometheus's rule for names.
func (f figure) isCounter() bool { return strings.HasSuffix(f.name, "_total") }

func count(name, help string, value func(*transport.Stats) int64) figure {
	return figure{name, help, func(s *transport.Stats) float64 { return float64(value(s)) }}
}

// worst sums the peers up in one series, so that those who come and go leave none behind.
func worst(name, help string, value func(transport.PeerStats) float64) figure {
	return figure{name, help, func(s *transport.Stats) (most float64) {
		for _, p := range s.Peers {
			most = max(most, value(p))
		}
		return most
	}}
}

var figures = []figure{
	count("sent_messages_total", "Messages sent, once for each peer.", func(s *transport.Stats) int64 { return s.Sent }),
	count("sent_bytes_total", "Bytes of topics and payloads sent.", func(s *transport.Stats) int64 { return s.SentBytes }),
	count("waiting_messages", "Messages in the send buffer, once for each peer.", func(s *transport.Stats) int64 { return s.Waiting }),
	count("waiting_bytes", "Bytes of the messages in the send buffer.", func(s *transport.Stats) int64 { return s.WaitingBytes }),
	count("dropped_messages_total", "Messages that lagging subscribers have skipped.", func(s *transport.Stats) int64 { return s.Dropped }),
	count("lost_messages_total", "Messages given up, or left untaken by a peer.", func(s *transport.Stats) int64 { return s.Lost }),
	count("discarded_messages_total", "Messages published with nobody connected.", func(s *transport.Stats) int64 { return s.Discarded }),
	count("evicted_values_total", "Retained values forgotten at their bound.", func(s *transport.Stats) int64 { return s.Evicted }),
	count("received_messages_total", "Messages received, before filtering.", func(s *transport.Stats) int64 { return s.Received }),
	count("received_bytes_total", "Bytes of topics and payloads received.", func(s *transport.Stats) int64 { return s.ReceivedBytes }),
	count("filtered_messages_total", "Messages received that no pattern has matched.", func(s *transport.Stats) int64 { return s.Filtered }),
	count("gaps_total", "Places at which messages may be missing.", func(s *transport.Stats) int64 { return s.Gaps }),
	count("cutoffs_total", "Peers given up because they took nothing.", func(s *transport.Stats) int64 { return s.CutOff }),
	count("disconnects_total", "Links that have ended, for any reason.", func(s *transport.Stats) int64 { return s.Left }),
	count("reconnects_total", "Links made by a dialler that had one before.", func(s *transport.Stats) int64 { return s.Reconnects }),
	count("links", "Peers that are connected.", func(s *transport.Stats) int64 { return int64(len(s.Peers)) }),
	count("endpoints", "URLs that are listened on or dialled.", func(s *transport.Stats) int64 { return int64(len(s.Endpoints)) }),
	count("endpoints_down", "Endpoints that are dialled and have no link, or are closed.", func(s *transport.Stats) int64 { return int64(len(down(s))) }),
	worst("max_lag_messages", "The most messages that are not yet taken on any link.", func(p transport.PeerStats) float64 { return float64(p.Lag) }),
	worst("max_round_trip_seconds", "The longest round trip of any tracked link.", func(p transport.PeerStats) float64 { return p.RoundTrip.Seconds() }),
	worst("max_silence_seconds", "The longest time since a tracked peer was last heard.", func(p transport.PeerStats) float64 {
		if p.RoundTrip == 0 { // it has no heartbeat, though an engine's link may have a Stream
			return 0
		}
		return time.Since(p.LastHeard).Seconds()
	}),
}

// A collector is safe for concurrent use.
type collector struct {
	socket Socket
	descs  []*prometheus.Desc // one for each figure

	mu    sync.Mutex
	shown []float64
}

// NewCollector returns a collector of a socket's figures, whose one label is socket=name. The
// number of its series is fixed. Register it with Prometheus's client.
func NewCollector(name string, socket Socket) prometheus.Collector {
	c := &collector{socket: socket, shown: make([]float64, len(figures))}
	for _, f := range figures {
		c.descs = append(c.descs, prometheus.NewDesc("mangrove_"+f.name, f.help, nil, prometheus.Labels{"socket": name}))
	}
	return c
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, d := range c.descs {
		descs <- d
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.socket.Stats()
	for i, f := range figures {
		kind, value := prometheus.GaugeValue, f.value(&stats)
		if f.isCounter() { // Sent and Lost fall when a peer resumes, which Prometheus would take for a restart
			kind, value = prometheus.CounterValue, max(value, c.shown[i])
		}
		c.shown[i] = value
		metrics <- prometheus.MustNewConstMetric(c.descs[i], kind, value)
	}
}
