package pubsub_test

import (
	"errors"
	"io"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func TestABrokenLinkCostsNothing(t *testing.T) {
	Each(t, []string{"tcp", "tls+tcp", "ws", "wss"}, func(t *testing.T, url string) {
		proxy := NewProxy(t, url, 0)
		cfg, events := watched(t)
		cfg.StallTimeout, cfg.UntilClose = time.Second, true
		pub, sub := publisher(t, config(t), url), subscriber(t, cfg, proxy.URL)
		OK(t, errors.Join(pub.WaitSubscribers(Context(t), 1), sub.WaitPublishers(Context(t), 1)))
		for i, fault := range []struct {
			strike func()
			cause  string
		}{{proxy.HangUp, ""}, {proxy.Freeze, "silent for 1s"}} {
			fault.strike()
			sent := Go(t, func() error { return send(t, pub, i*1000, (i+1)*1000, MixedSize) })
			OK(t, receive(t, sub, i*1000, (i+1)*1000, MixedSize))
			sent()
			Mentions(t, nextEvent(t, events, pubsub.Disconnected).Err.Error(), fault.cause)
		}
		OK(t, pub.Close())
		is(t, nextError(t, sub), io.EOF)
		if s := pub.Stats(); s.Sent != 2000 || s.Accepted != 2000 || sub.Stats().Reconnects != 2 {
			t.Errorf("stats: %+v and %+v", s, sub.Stats())
		}
	})
}

func TestAPublisherNoticesSilenceToo(t *testing.T) {
	t.Parallel()
	cfg, events := watched(t)
	cfg.StallTimeout = 500 * time.Millisecond
	pub := publisher(t, cfg, URL(t, "tcp"))
	proxy := NewProxy(t, pub.Addr(), 0)
	OK(t, subscriber(t, config(t), proxy.URL).WaitPublishers(Context(t), 1))
	proxy.Freeze()
	if Mentions(t, nextEvent(t, events, pubsub.Disconnected).Err, "silent"); len(pub.Stats().Peers) != 0 {
		t.Errorf("stats: %+v", pub.Stats())
	}
}

func TestTheMissedStartOfARestartedPublisherIsAGap(t *testing.T) {
	Each(t, All, func(t *testing.T, url string) {
		pub, early := linked(t, config(t), url)
		cfg, gate := config(t), make(chan struct{}, 2)
		cfg.Accept = func(*pubsub.Peer) error { <-gate; return nil }
		gate <- struct{}{}
		gate <- struct{}{}
		late := []*pubsub.Subscriber{subscriber(t, cfg, url), subscriber(t, cfg, url)}
		OK(t, errors.Join(pub.WaitSubscribers(Context(t), 3), pub.Close()))

		pub = publisher(t, config(t), url)
		OK(t, errors.Join(pub.WaitSubscribers(Context(t), 1), send(t, pub, 0, 7, sized(8))))
		close(gate)
		OK(t, errors.Join(pub.WaitSubscribers(Context(t), 3), send(t, pub, 7, 9, sized(8)), receive(t, early, 0, 9, sized(8))))
		for _, sub := range late {
			Mentions(t, gapOf(t, sub, 7), "had begun")
			OK(t, receive(t, sub, 7, 9, sized(8)))
		}
	})
}
