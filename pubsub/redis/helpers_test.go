package redis_test

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// startCluster starts three masters without replicas.
func startCluster(t *testing.T) (cluster *goredis.ClusterClient, servers []*loopback.Server, nodes []*goredis.Client) {
	var addrs, buses []string
	for i := range 3 {
		_, bus, _ := net.SplitHostPort(loopback.FreeAddr())
		server := Redis(t, "--cluster-enabled", "yes", "--cluster-port", bus)
		servers, nodes, addrs, buses = append(servers, server), append(nodes, client(t, server.Addr)), append(addrs, server.Addr), append(buses, bus)
		OK(t, nodes[i].ClusterAddSlotsRange(t.Context(), i*16384/3, (i+1)*16384/3-1).Err())
		for j := range i {
			host, port, _ := net.SplitHostPort(addrs[j])
			OK(t, nodes[i].Do(t.Context(), "cluster", "meet", host, port, buses[j]).Err())
		}
	}
	for _, node := range nodes {
		Eventually(t, "the cluster has formed", func() bool { return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	}
	cluster = goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: addrs, DialerRetries: 1})
	t.Cleanup(func() { _ = cluster.Close() })
	return cluster, servers, nodes
}

// startTLS starts a server that also speaks TLS, at addr.
func startTLS(t *testing.T, args ...string) (server *loopback.Server, addr, certs string) {
	certs, addr = Certs(t), loopback.FreeAddr()
	_, port, _ := net.SplitHostPort(addr)
	return Redis(t, append(args, "--tls-port", port, "--tls-auth-clients", "no",
		"--tls-cert-file", filepath.Join(certs, "cert.pem"), "--tls-key-file", filepath.Join(certs, "key.pem"))...), addr, certs
}

func publisher(t *testing.T, cfg pubsub.Config, url string) *pubsub.Publisher {
	t.Helper()
	pub, err := cfg.NewPublisher(Context(t), url)
	OK(t, err)
	t.Cleanup(func() { _ = pub.Shutdown(t.Context()) })
	return pub
}

func subscriber(t *testing.T, cfg pubsub.Config, url string, patterns ...string) *pubsub.Subscriber {
	t.Helper()
	sub, err := cfg.NewSubscriber(Context(t), url, patterns...)
	OK(t, err)
	t.Cleanup(func() { _ = sub.Close() })
	return sub
}

// publishRange publishes the numbers from first up to end, under the topic t.
func publishRange(t *testing.T, pub *pubsub.Publisher, first, end int) {
	t.Helper()
	for n := first; n < end; n++ {
		OK(t, pub.Publish(Context(t), "t", fmt.Append(nil, n)))
	}
}

func expectRange(t *testing.T, sub *pubsub.Subscriber, first, end int) {
	t.Helper()
	for n := first; n < end; n++ {
		expect(t, sub, "t", fmt.Sprint(n))
	}
}

// pass checks that a range gets through, and that no loss is reported.
func pass(t *testing.T, pub *pubsub.Publisher, sub *pubsub.Subscriber, first, end int) {
	t.Helper()
	publishRange(t, pub, first, end)
	OK(t, pub.Flush(Context(t)))
	expectRange(t, sub, first, end)
}

func expectLoss(t *testing.T, err error, cause string) {
	t.Helper()
	if Mentions(t, err, cause); !errors.Is(err, pubsub.ErrLost) {
		t.Fatalf("got %v, want a loss", err)
	}
}

// watched returns cfg with an OnEvent that writes a line for each event.
func watched(cfg pubsub.Config) (pubsub.Config, *Buffer) {
	events := new(Buffer)
	cfg.OnEvent = func(e pubsub.Event) { _, _ = fmt.Fprintf(events, "%s %s: %v\n", e.Kind, e.Peer.Addr, e.Err) }
	return cfg, events
}

func subscribersOn(t *testing.T, node *goredis.Client) int64 {
	return node.PubSubNumSub(t.Context(), "mangrove|subscribers").Val()["mangrove|subscribers"]
}
