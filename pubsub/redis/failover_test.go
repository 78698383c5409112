//go:build unix

package redis_test

import (
	"net"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
)

// startSentinel starts a master, replicas and a Sentinel that knows them.
func startSentinel(t *testing.T, replicas int) (*loopback.Server, *goredis.SentinelClient, *goredis.FailoverOptions) {
	master := Redis(t, "--repl-diskless-sync", "no")
	host, port, _ := net.SplitHostPort(master.Addr)
	for range replicas {
		replica := client(t, Redis(t, "--replicaof", host, port).Addr)
		Eventually(t, "the replica is in step", func() bool {
			return strings.Contains(replica.Info(t.Context(), "replication").Val(), "master_link_status:up")
		})
	}
	server, err := loopback.StartSentinel(t.TempDir(), "main", master, time.Minute)
	OK(t, err)
	t.Cleanup(server.Stop)
	sentinel := goredis.NewSentinelClient(&goredis.Options{Addr: server.Addr})
	t.Cleanup(func() { _ = sentinel.Close() })
	Eventually(t, "Sentinel knows the replicas", func() bool {
		known := 0
		for _, r := range sentinel.Replicas(t.Context(), "main").Val() {
			if r["flags"] == "slave" && r["master-link-status"] == "ok" {
				known++
			}
		}
		return known == replicas
	})
	return master, sentinel, &goredis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{server.Addr}, ReadTimeout: time.Second}
}

func TestSocketsFollowSentinel(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"frozen", "manual", "manual with a cluster client"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master, sentinel, options := startSentinel(t, 1)
			var own goredis.UniversalClient
			if strings.HasSuffix(name, "cluster client") {
				own = goredis.NewFailoverClusterClient(options)
			} else {
				own = goredis.NewFailoverClient(options)
			}
			t.Cleanup(func() { _ = own.Close() })
			pub, sub := linked(t, config(own), "", "t")
			pass(t, pub, sub, 0, 100)
			if name == "frozen" {
				Freeze(t, master.Process())
				// Only now, or a busy machine could bring about a failover before the sockets have come.
				OK(t, sentinel.Set(t.Context(), "main", "down-after-milliseconds", "1000").Err())
			} else {
				OK(t, sentinel.Failover(t.Context(), "main").Err())
			}
			// Neither silence nor the demotion that follows a failover comes so soon.
			expectGap(t, sub, "another server has become the master")
			OK(t, pub.WaitSubscribers(Context(t), 1))
			OK(t, sub.Subscribe(Context(t), "t")) // it returns once connected
			pass(t, pub, sub, 100, 200)
		})
	}
}

func TestASubscriberOnAReplicaStaysThere(t *testing.T) {
	t.Parallel()
	master, _, options := startSentinel(t, 2)
	options.ReplicaOnly, options.ConnMaxIdleTime = true, time.Nanosecond // each question goes to any replica
	own := goredis.NewFailoverClient(options)
	t.Cleanup(func() { _ = own.Close() })
	cfg := config(own)
	cfg.StallTimeout = time.Second
	sub, pub := subscriber(t, cfg, "", "t"), publisher(t, config(nil), master.URL())
	Eventually(t, "the subscriber has asked often", func() bool { return own.PoolStats().Misses > 8 })
	pass(t, pub, sub, 0, 100)
}

func TestASilentServerIsAGap(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	cfg, events := watched(holding(nil))
	cfg.StallTimeout = time.Second
	pub, sub := linked(t, cfg, server.URL())
	pass(t, pub, sub, 0, 100)
	Freeze(t, server.Process())
	expectGap(t, sub, "silent for 1s")
	publishRange(t, pub, 100, 200)
	Eventually(t, "both sockets and the batch have timed out", func() bool { return strings.Count(events.String(), "failed") >= 3 })
	Thaw(t, server.Process())
	OK(t, pub.Flush(Context(t)))
	expectRange(t, sub, 100, 200)
}

func TestSocketsLeaveADeadClusterNode(t *testing.T) {
	t.Parallel()
	cluster, servers, nodes := startCluster(t)
	cfg, events := watched(config(cluster))
	pub, sub := publisher(t, cfg, ""), subscriber(t, config(cluster), "")
	// Two die in turn: first the publisher's node, and then the subscriber's.
	kill := func(chosen func(*goredis.Client) bool) {
		for i, node := range nodes {
			if node != nil && chosen(node) {
				hadSubscriber := subscribersOn(t, node) > 0
				servers[i].Stop()
				if nodes[i] = nil; hadSubscriber {
					expectGap(t, sub, "lost the connection")
				}
				OK(t, pub.WaitSubscribers(Context(t), 1))
				return
			}
		}
		t.Fatal("no node is the one")
	}
	pass(t, pub, sub, 0, 100)
	kill(func(n *goredis.Client) bool {
		return strings.Contains(n.Info(t.Context(), "commandstats").Val(), "cmdstat_publish:")
	})
	pass(t, pub, sub, 100, 200)
	events.Await(t, "refused")
	kill(func(n *goredis.Client) bool { return subscribersOn(t, n) > 0 })
	pass(t, pub, sub, 200, 300)
	OK(t, sub.WaitPublishers(Context(t), 1))
}
