package redis_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
	"github.com/mangrove-sp/mangrove/internal/testkit/pki"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/enginetest"
	"github.com/mangrove-sp/mangrove/pubsub/redis"
)

func TestMain(m *testing.M) {
	logging.Disable()
	Overlap(16)
	// A pool that has failed to dial looks only once a second whether it is closed.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

func config(client goredis.UniversalClient) pubsub.Config {
	return pubsub.Config{Logger: Link().Logger, Engine: redis.Engine{Client: client}}
}

func client(t *testing.T, addr string) *goredis.Client {
	c := goredis.NewClient(&goredis.Options{Addr: addr})
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func linked(t *testing.T, cfg pubsub.Config, url string, patterns ...string) (*pubsub.Publisher, *pubsub.Subscriber) {
	t.Helper()
	sub := subscriber(t, cfg, url, patterns...)
	return publisher(t, cfg, url), sub
}

func expect(t *testing.T, sub *pubsub.Subscriber, topic, payload string) {
	t.Helper()
	if m, err := sub.Recv(Context(t)); err != nil || m.Topic != topic || string(m.Payload) != payload {
		t.Fatalf("got %q %q, %v; want %q %q", m.Topic, m.Payload, err, topic, payload)
	}
}

func expectGap(t *testing.T, sub *pubsub.Subscriber, cause string) {
	t.Helper()
	m, err := sub.Recv(Context(t))
	if Mentions(t, err, cause); !errors.Is(err, pubsub.ErrGap) {
		t.Fatalf("got %+v, %v; want a gap", m, err)
	}
}

// drainBus waits until nothing is on its way between nodes, by sending a marker
// from each to all.
func drainBus(t *testing.T, nodes []*goredis.Client) {
	var listeners []*goredis.PubSub
	for _, node := range nodes {
		listener := node.Subscribe(t.Context(), "marker")
		defer listener.Close()
		_, err := listener.Receive(Context(t))
		OK(t, err)
		listeners = append(listeners, listener)
	}
	for _, node := range nodes {
		OK(t, node.Publish(t.Context(), "marker", "").Err())
		for _, listener := range listeners {
			_, err := listener.ReceiveMessage(Context(t))
			OK(t, err)
		}
	}
}

// conform runs the suite, each part once the last one's sockets and messages are gone.
func conform(t *testing.T, cfg pubsub.Config, url string, nodes ...*goredis.Client) {
	enginetest.Run(t, func(t *testing.T) (pubsub.Config, string) {
		drainBus(t, nodes)
		for _, node := range nodes {
			Eventually(t, "Redis has no subscribers", func() bool { return len(node.PubSubChannels(t.Context(), "*").Val()) == 0 })
		}
		return cfg, url
	})
}

func TestConformance(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	own := client(t, server.Addr)
	t.Run("url", func(t *testing.T) { conform(t, config(nil), server.URL(), own) })
	t.Run("client", func(t *testing.T) { conform(t, config(own), "", own) })
}

func TestConformanceOnACluster(t *testing.T) {
	t.Parallel()
	cluster, _, nodes := startCluster(t)
	conform(t, config(cluster), "", nodes...)
}

func TestRedisCLITakesPart(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	_, port, _ := net.SplitHostPort(server.Addr)
	cli := func(args ...string) *Process {
		return Start(t, exec.CommandContext(t.Context(), Need(t, "redis-cli", "redis-tools"), append([]string{"-p", port}, args...)...))
	}
	listener := cli("psubscribe", "*")
	listener.Out.Await(t, "psubscribe")
	pub, sub := linked(t, config(nil), server.URL())
	OK(t, pub.Publish(Context(t), "news", []byte("a|b")))
	listener.Out.Await(t, "news\na|b\n")
	expect(t, sub, "news", "a|b")
	cli("publish", "odd|channel", "x").Exits(t, 0)
	cli("publish", "news", "from the CLI").Exits(t, 0)
	expectGap(t, sub, "contains the separator")
	if expect(t, sub, "news", "from the CLI"); strings.Contains(listener.Out.String(), "mangrove") {
		t.Errorf("the presence channels showed:\n%s", &listener.Out)
	}
}

func TestRestart(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	pub, sub := linked(t, config(nil), server.URL(), "old")
	server.Stop()
	expectGap(t, sub, "lost the connection")
	subscribed := Go(t, func() error { return sub.Subscribe(Context(t), "new*") })
	OK(t, server.Start())
	subscribed()
	OK(t, errors.Join(pub.WaitSubscribers(Context(t), 1), pub.PublishTopics(Context(t), []string{"old", "newer"}, nil), pub.Close()))
	expect(t, sub, "old", "")
	expect(t, sub, "newer", "")
}

func TestALaggingSubscriberGetsAGap(t *testing.T) {
	t.Parallel()
	server := Redis(t, "--client-output-buffer-limit", "pubsub 100kb 0 0")
	pub, sub := linked(t, config(nil), server.URL())
	OK(t, errors.Join(pub.Publish(Context(t), "t", make([]byte, 1<<20)), pub.Flush(Context(t))))
	expectGap(t, sub, "lost the connection")
}

// lossy swallows the replies to one pipeline, which the server has carried out.
type lossy struct {
	net.Conn
	armed  *atomic.Bool
	doomed bool
}

func (c *lossy) Write(p []byte) (int, error) {
	if strings.Contains(string(p), "\r\npublish\r\n") && c.armed.Swap(false) {
		c.doomed = true
	}
	return c.Conn.Write(p)
}

func (c *lossy) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.doomed {
		_ = c.Close()
		return 0, io.EOF
	}
	return n, err
}

func TestAFailedPipelineIsReportedAndNeverResent(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	var armed atomic.Bool
	own := goredis.NewClient(&goredis.Options{Addr: server.Addr, MaxRetries: 5, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &lossy{Conn: c, armed: &armed}, err
	}})
	defer own.Close()
	pub, sub := linked(t, config(own), "")
	armed.Store(true)
	OK(t, pub.Publish(Context(t), "t", []byte("once")))
	if err := pub.Flush(Context(t)); !errors.Is(err, pubsub.ErrLost) || pub.Stats().Lost != 1 {
		t.Errorf("Flush: %v; stats %+v", err, pub.Stats())
	}
	OK(t, errors.Join(pub.Publish(Context(t), "t", []byte("next")), pub.Close()))
	expect(t, sub, "t", "once")
	expect(t, sub, "t", "next")
}

func TestConstructorErrors(t *testing.T) {
	t.Parallel()
	server := Redis(t, "--requirepass", "right-secret")
	good := "redis://:right-secret@" + server.Addr
	pub, sub := linked(t, config(nil), good)
	if text := fmt.Sprint(pub.Addr(), sub.Stats().Peers[0].Peer); strings.Contains(text, "secret") {
		t.Errorf("the password is in %s", text)
	}
	for _, c := range []struct {
		url, want string
		cfg       pubsub.Config
	}{
		{"redis://:wrong-secret@" + server.Addr, "WRONGPASS", pubsub.Config{}},
		{server.URL(), "NOAUTH", pubsub.Config{}},
		{"redis://:bad/secret@" + server.Addr, "percent-encoded", pubsub.Config{}},
		{"redis://" + loopback.FreeAddr(), "refused", pubsub.Config{}},
		{good, "Config.Retain", pubsub.Config{Retain: true}},
		{good, "Config.TLS", pubsub.Config{Link: Link()}},
	} {
		c.cfg.Engine = redis.Engine{}
		_, pubErr := c.cfg.NewPublisher(Context(t), c.url)
		_, subErr := c.cfg.NewSubscriber(Context(t), c.url)
		for _, err := range []error{pubErr, subErr} {
			if Mentions(t, err, c.want); strings.Contains(fmt.Sprint(err), "secret") {
				t.Errorf("the password is in %v", err)
			}
		}
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	_, addr, certs := startTLS(t)
	cfg := config(nil)
	_, err := cfg.NewPublisher(Context(t), "rediss://"+addr)
	Mentions(t, err, "unknown authority")
	cfg.TLS, err = pki.Load(certs)
	OK(t, err)
	pub, sub := linked(t, cfg, "rediss://"+addr)
	OK(t, pub.Publish(Context(t), "t", []byte("secure")))
	expect(t, sub, "t", "secure")
}
