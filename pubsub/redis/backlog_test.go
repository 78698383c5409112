package redis_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func holding(own goredis.UniversalClient) pubsub.Config {
	cfg := config(own)
	cfg.Backlog = true
	return cfg
}

// leave closes the only subscriber, and waits until Redis knows.
func leave(t *testing.T, sub *pubsub.Subscriber, admin *goredis.Client) {
	if err := sub.Close(); err != nil {
		t.Error(err)
	}
	Eventually(t, "the subscriber has left", func() bool { return subscribersOn(t, admin) == 0 })
}

func TestBacklogHoldsForTheNextSubscriber(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	admin := client(t, server.Addr)
	foreign := admin.Subscribe(t.Context(), "t") // it doesn't count
	defer foreign.Close()
	cfg, events := watched(holding(nil))
	pub := publisher(t, cfg, server.URL())
	for round := range 3 {
		publishRange(t, pub, round*100, round*100+100)
		Eventually(t, "the publisher holds", func() bool { return strings.Count(events.String(), "disconnected mangrove|subscribers: <nil>") > round })
		sub := subscriber(t, holding(nil), server.URL())
		expectRange(t, sub, round*100, round*100+100)
		OK(t, pub.WaitTaken(Context(t)))
		leave(t, sub, admin)
		time.Sleep(25 * time.Millisecond) // the stream pauses
	}
	OK(t, pub.Close())
}

func TestBacklogThatNobodyComesForIsALoss(t *testing.T) {
	t.Parallel()
	cfg := holding(nil)
	cfg.StallTimeout = 300 * time.Millisecond
	pub := publisher(t, cfg, Redis(t).URL())
	publishRange(t, pub, 0, 100)
	if loss, ok := errors.AsType[*pubsub.LossError](pub.Close()); !ok || loss.Messages != 100 {
		t.Errorf("got %v, want a loss of 100 messages", loss)
	}
}

// interrupted calls a function just before it writes the last of some text.
type interrupted struct {
	net.Conn
	text string
	do   *atomic.Pointer[func()]
}

func (c interrupted) Write(p []byte) (int, error) {
	at := strings.LastIndex(string(p), c.text)
	if at < 0 || !strings.Contains(string(p), "publish\r\n") {
		return c.Conn.Write(p)
	}
	n, err := c.Conn.Write(p[:at])
	if do := c.do.Swap(nil); do != nil {
		(*do)()
	}
	rest, restErr := c.Conn.Write(p[at:])
	return n + rest, errors.Join(err, restErr)
}

func TestASubscriberLeavesDuringAPipeline(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]string{"before its message": "publish", "after its message": "numsub"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := Redis(t)
			var do atomic.Pointer[func()]
			own := goredis.NewClient(&goredis.Options{Addr: server.Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
				c, err := new(net.Dialer).DialContext(ctx, network, addr)
				return interrupted{c, before, &do}, err
			}})
			t.Cleanup(func() { _ = own.Close() })
			admin, pub, sub := client(t, server.Addr), publisher(t, holding(own), ""), subscriber(t, config(nil), server.URL())
			paused, resume := make(chan struct{}), make(chan struct{})
			do.Store(new(func() { close(paused); <-resume }))
			publishRange(t, pub, 0, 1)
			if <-paused; before == "numsub" {
				expectRange(t, sub, 0, 1)
			}
			leave(t, sub, admin)
			close(resume)
			if err := pub.Flush(Context(t)); before == "numsub" {
				OK(t, err)
			} else {
				expectLoss(t, err, "the last subscriber left")
			}
			publishRange(t, pub, 1, 100)
			expectRange(t, subscriber(t, config(nil), server.URL()), 1, 100)
			OK(t, pub.Close())
		})
	}
}

func TestAClusterPublisherRefusesBacklog(t *testing.T) {
	t.Parallel()
	cluster := goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: []string{Redis(t).Addr}})
	defer cluster.Close()
	_, err := holding(cluster).NewPublisher(Context(t), "")
	if Mentions(t, err, "Config.Backlog"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, want ErrUnsupported", err)
	}
}
