package redis_test

import (
	"errors"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/pki"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/redis"
)

func TestAClosedTLSConnectionCostsNothing(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"idle", "idle with an own client", "killed"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, addr, certs := startTLS(t, "--timeout", "1")
			admin, cfg := client(t, server.Addr), config(nil)
			var err error
			cfg.TLS, err = pki.Load(certs)
			if OK(t, err); name == "idle with an own client" {
				own := goredis.NewClient(&goredis.Options{Addr: addr, TLSConfig: cfg.TLS})
				t.Cleanup(func() { _ = own.Close() })
				cfg = config(own)
			}
			pub, sub := linked(t, cfg, "rediss://"+addr)
			if pass(t, pub, sub, 0, 100); name == "killed" {
				OK(t, admin.ClientKillByFilter(t.Context(), "type", "normal").Err())
			}
			Eventually(t, "the server has hung up", func() bool { return !strings.Contains(admin.ClientList(t.Context()).Val(), "cmd=publish") })
			pass(t, pub, sub, 100, 200)
		})
	}
}

func TestMessagesWaitBehindAProxy(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	admin := client(t, server.Addr)
	cfg, events := watched(config(nil))
	proxy := NewProxy(t, "tcp://"+server.Addr, 0)
	pub, sub := publisher(t, cfg, strings.Replace(proxy.URL, "tcp", "redis", 1)), subscriber(t, config(nil), server.URL())
	pass(t, pub, sub, 0, 100)
	_, port, _ := strings.Cut(server.Addr, ":")
	OK(t, admin.ConfigSet(t.Context(), "port", "0").Err()) // the subscriber stays connected
	proxy.HangUp()
	events.Await(t, "disconnected")
	publishRange(t, pub, 100, 200)
	Eventually(t, "several attempts have failed", func() bool { return strings.Count(events.String(), "failed") > 6 || pub.Stats().Lost > 0 })
	OK(t, admin.ConfigSet(t.Context(), "port", port).Err())
	OK(t, pub.Flush(Context(t)))
	expectRange(t, sub, 100, 200)
}

func TestMessagesWaitAtMaxClients(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	admin := client(t, server.Addr)
	cfg, events := watched(config(nil))
	pub, sub := publisher(t, cfg, server.URL()), subscriber(t, config(nil), server.URL())
	pass(t, pub, sub, 0, 100)
	OK(t, admin.ConfigSet(t.Context(), "maxclients", "1").Err())
	OK(t, admin.ClientKillByFilter(t.Context(), "type", "normal").Err())
	publishRange(t, pub, 100, 200)
	Eventually(t, "several attempts have failed", func() bool { return strings.Count(events.String(), "failed") > 3 || pub.Stats().Lost > 0 })
	_, err := cfg.NewSubscriber(Context(t), server.URL())
	Mentions(t, err, "maxclients")
	OK(t, admin.ConfigSet(t.Context(), "maxclients", "100").Err())
	OK(t, pub.Flush(Context(t)))
	expectRange(t, sub, 100, 200)
}

func TestAClosedClientIsALoss(t *testing.T) {
	t.Parallel()
	own := client(t, Redis(t).Addr)
	pub := publisher(t, config(own), "")
	OK(t, errors.Join(own.Close(), pub.Publish(Context(t), "t", nil)))
	expectLoss(t, pub.Flush(Context(t)), "client is closed")
}

func TestOnEventFollowsReconnections(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	pubConfig, pubEvents := watched(config(nil))
	subConfig, subEvents := watched(config(nil))
	pub, sub := publisher(t, pubConfig, server.URL()), subscriber(t, subConfig, server.URL())
	server.Stop()
	pubEvents.Await(t, "refused")
	subEvents.Await(t, "refused")
	expectGap(t, sub, "lost the connection")
	_, err := sub.Recv(Within(t, 0))
	Mentions(t, err, "the last connection attempt failed")
	OK(t, server.Start())
	for events, stats := range map[*Buffer]func() pubsub.Stats{pubEvents: pub.Stats, subEvents: sub.Stats} {
		Eventually(t, "it has reconnected", func() bool { return strings.HasSuffix(events.String(), "<nil>\n") })
		want := strings.ReplaceAll(`^connected @: <nil>\ndisconnected @: [^<].*\n(failed @: .*\n)+connected @: <nil>\n$`, "@", server.URL())
		if !regexp.MustCompile(want).MatchString(events.String()) || stats().Reconnects != 1 {
			t.Errorf("%d reconnections, after:\n%s", stats().Reconnects, events)
		}
	}
	pass(t, pub, sub, 0, 100)
}

func TestOnEventMaySubscribeThroughALongOutage(t *testing.T) {
	t.Parallel()
	admin, url := restricted(t)
	subs, subscribed := make(chan *pubsub.Subscriber, 1), make(chan error, 1)
	cfg := config(nil)
	cfg.OnEvent = func(e pubsub.Event) {
		if e.Kind == pubsub.Disconnected && e.Err != nil {
			subscribed <- (<-subs).Subscribe(Context(t), "t")
		}
	}
	sub := subscriber(t, cfg, url, "news*")
	subs <- sub
	setUser(t, admin, "off")
	OK(t, admin.ClientKillByFilter(t.Context(), "user", "u").Err())
	manyAttempts := regexp.MustCompile(`total_connections_received:([7-9]\d|\d{3})`)
	Eventually(t, "more attempts have failed than events can wait", func() bool { return manyAttempts.MatchString(admin.Info(t.Context(), "stats").Val()) })
	setUser(t, admin, "on")
	OK(t, <-subscribed)
	expectGap(t, sub, "lost the connection")
	pass(t, publisher(t, config(nil), url), sub, 0, 100)
}

func TestAGapNamesItsFirstCause(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	admin := client(t, server.Addr)
	back, resume := make(chan struct{}), make(chan struct{})
	// The engine waits for OnEvent, so its second connection falls silent with a command still to send.
	hold := sync.OnceFunc(func() { close(back); <-resume })
	cfg := pubsub.Config{Logger: Link().Logger, HandshakeTimeout: Patience, StallTimeout: 2 * time.Second, OnEvent: func(e pubsub.Event) {
		if e.Kind == pubsub.Connected {
			hold()
		}
	}}
	receiver, err := redis.Engine{}.OpenReceiver(Context(t), server.URL(), cfg, nil)
	OK(t, err)
	defer func() { OK(t, receiver.Close()) }()
	release := sync.OnceFunc(func() { close(resume) })
	defer release()

	OK(t, admin.ClientKillByFilter(t.Context(), "type", "pubsub").Err())
	_, err = receiver.Receive(Context(t))
	Mentions(t, err, "lost the connection")
	<-back
	Mentions(t, receiver.Subscribe(Within(t, 0), []pubsub.Pattern{{Text: "t"}}), "deadline")
	Eventually(t, "the connection is given up", func() bool { return subscribersOn(t, admin) == 0 })
	release()
	_, err = receiver.Receive(Context(t))
	Mentions(t, err, "silent for 2s")
}
