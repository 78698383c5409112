package pubsub_test

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func TestBreakLinksPutsAGapInItsPlace(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		if !showsBreaks(t, url) {
			t.Skip("inproc can't show a break")
		}
		pub, sub := linked(t, config(t), url)
		Go(t, func() error {
			ctx := Context(t)
			return errors.Join(send(t, pub, 0, 5000, sized(500)), pub.BreakLinks(ctx), pub.WaitSubscribers(ctx, 1), send(t, pub, 5000, 5010, sized(500)))
		})
		n := 0
		for m, err := range sub.Messages(Context(t)) {
			if gap, ok := errors.AsType[*pubsub.GapError](err); ok && n == 5000 && gap.Peer != nil && gap.Cause != nil {
				continue
			}
			OK(t, errors.Join(err, Is(m.Payload, n, 500)))
			if n++; n == 5010 {
				break
			}
		}
		if s := sub.Stats(); s.Gaps != 1 {
			t.Errorf("stats: %+v", s)
		}
	})
}

func TestAGapDoesNotWaitForAnotherPublisherToSpeak(t *testing.T) {
	t.Parallel()
	var dead atomic.Bool
	cfg := config(t)
	cfg.StallTimeout = 200 * time.Millisecond
	quiet := publisher(t, cfg, URL(t, "inproc")) // it has no heartbeats either
	cfg.Accept = func(*pubsub.Peer) error { return map[bool]error{true: io.ErrClosedPipe}[dead.Load()] }
	proxy := NewProxy(t, publisher(t, cfg, URL(t, "tcp")).Addr(), 0)
	sub := subscriber(t, cfg, quiet.Addr())
	OK(t, errors.Join(sub.Dial(Context(t), proxy.URL), sub.WaitPublishers(Context(t), 2)))
	dead.Store(true)
	proxy.HangUp()
	if _, err := sub.Recv(Context(t)); !errors.Is(err, pubsub.ErrGap) {
		t.Errorf("got %v", err)
	}
}

func TestOversizedMessageIsAGapAndTheLinkHeals(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		small := config(t)
		small.MaxSize = 100
		pub := publisher(t, config(t), url)
		sub := subscriber(t, small, url)
		OK(t, pub.WaitSubscribers(Context(t), 1))
		publish(t, pub, "t", "before")
		publish(t, pub, "t", string(make([]byte, 99)))
		expect(t, sub, "t=before")
		err := nextError(t, sub)
		is(t, err, pubsub.ErrGap)
		is(t, err, pubsub.ErrTooLarge)
		if IsPlain(t) {
			Eventually(t, "the link is back", func() bool { s := pub.Stats(); return s.Left == 1 && len(s.Peers) == 1 })
		} else {
			Mentions(t, err, "1 missed")
			is(t, pub.Flush(Context(t)), pubsub.ErrTooLarge)
		}
		publish(t, pub, "t", "after")
		expect(t, sub, "t=after")
	})
}

func TestBreakLinksReachesWhoeverTakesTheBacklog(t *testing.T) {
	t.Parallel()
	pub := publisher(t, pubsub.Config{Link: LinkFor(t), Backlog: true}, URL(t, "tcp"))
	publish(t, pub, "t", "before")
	is(t, pub.BreakLinks(Within(t, 20*time.Millisecond)), context.DeadlineExceeded)
	sub := subscriber(t, config(t), pub.Addr())
	OK(t, pub.BreakLinks(Context(t)))
	publish(t, pub, "t", "after")
	expect(t, sub, "t=before")
	is(t, nextError(t, sub), pubsub.ErrGap)
	expect(t, sub, "t=after")
}

func TestCleanCloseIsNoGap(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		var log Buffer
		cfg := config(t)
		cfg.UntilClose, cfg.Logger = true, log.Logger()
		pub, sub := linked(t, cfg, url)
		OK(t, errors.Join(send(t, pub, 0, 100, sized(64)), pub.Close(), receive(t, sub, 0, 100, sized(64))))
		is(t, nextError(t, sub), io.EOF)
		OK(t, sub.Scan(Context(t), func(_, _ []byte) error { return errors.New("a message after the end") }))
		for m, err := range sub.Messages(Context(t)) {
			t.Errorf("after the end: %v, %v", m, err)
		}
		if log.String() != "" {
			t.Errorf("healthy sockets logged:\n%s", &log)
		}
	})
}
