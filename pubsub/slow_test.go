package pubsub_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// More than all the buffers between a publisher and a subscriber can hold.
const flood, floodSize = 12_000, 1000

func TestFrozenSubscriberIsCutOff(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		var log Buffer
		cfg := config(t)
		cfg.StallTimeout, cfg.Logger = time.Second, log.Logger()
		pub, healthy := linked(t, cfg, url)
		frozen := subscriber(t, config(t), url)
		OK(t, pub.WaitSubscribers(Context(t), 2))
		sent := Go(t, func() error { return send(t, pub, 0, flood, sized(floodSize)) })
		OK(t, receive(t, healthy, 0, flood, sized(floodSize)))
		sent()

		loss, ok := errors.AsType[*pubsub.LossError](pub.Flush(Context(t)))
		s := pub.Stats()
		if balanced(t, s); !ok || s.CutOff != 1 || loss.Messages != s.Lost || s.Lost == 0 || loss.Bytes < s.Lost*floodSize {
			t.Fatalf("loss %v, stats %+v", loss, s)
		}
		is(t, loss, pubsub.ErrCutOff)
		OK(t, pub.Flush(Context(t)))
		log.Await(t, "took nothing for 1s")
		if !showsBreaks(t, url) {
			return
		}
		for n, ctx := 0, Context(t); ; n++ {
			m, err := frozen.Recv(ctx)
			if gap, ok := errors.AsType[*pubsub.GapError](err); ok && n > 0 {
				if !IsPlain(t) && (gap.Missed != int64(flood-n) || !errors.Is(gap, pubsub.ErrCutOff) || pub.Stats().Lost != gap.Missed) {
					t.Errorf("after %d messages: %v; stats %+v", n, gap, pub.Stats())
				}
				break
			}
			OK(t, errors.Join(err, Is(m.Payload, n, floodSize)))
		}
		OK(t, pub.WaitSubscribers(Context(t), 2))
	})
}

// On a plain link the promise is 1,000 messages a second at a StallTimeout of 10 s.
// This has four times the rate and a quarter of the timeout: the same bytes a timeout.
func TestSlowPlainSubscriberIsNeverCutOff(t *testing.T) {
	t.Parallel()
	const burst, slow, count = 150_000, 20_000, 300_000
	cfg := config(t)
	cfg.StallTimeout = 2500 * time.Millisecond
	cfg.PlainSP = true
	for _, scheme := range []string{"tcp", "ipc", "wss", "mem"} { // all at once, since they mostly wait
		pub, fast := linked(t, cfg, URL(t, scheme))
		sub := subscriber(t, cfg, pub.Addr())
		OK(t, pub.WaitSubscribers(Context(t), 2))
		Go(t, func() error { return errors.Join(send(t, pub, 0, count, sized(64)), pub.Close()) })
		defer Go(t, func() error { return receive(t, fast, 0, count, sized(64)) })()
		defer Go(t, func() error {
			err := receive(t, sub, 0, burst, sized(64))
			for start, n := time.Now(), 0; n < slow && err == nil; n += 100 {
				time.Sleep(time.Until(start.Add(time.Duration(n) * time.Second / 4000)))
				err = receive(t, sub, burst+n, burst+n+100, sized(64))
			}
			if err = errors.Join(err, receive(t, sub, burst+slow, count, sized(64))); err != nil {
				return fmt.Errorf("%s: %w", scheme, err)
			}
			return nil
		})()
	}
}

// fillTo publishes from the message next on, until the publisher has been blocked twice
// in a row and is seen to be full, and returns the one after. A Publish that waits may
// only have met a goroutine that was held up.
func fillTo(t *testing.T, pub *pubsub.Publisher, next int, blocked time.Duration, full func(pubsub.Stats) bool) int {
	t.Helper()
	for patience, waits := Context(t), 0; waits < 2 || !full(pub.Stats()); {
		ctx, cancel := context.WithTimeout(t.Context(), blocked)
		err := pub.Publish(ctx, "n", Payload(next, floodSize))
		if cancel(); err != nil {
			is(t, err, context.DeadlineExceeded)
			OK(t, patience.Err())
			waits++
		} else if next, waits = next+1, 0; next == flood {
			t.Fatal("the buffers are not bounded")
		}
	}
	return next
}

// fill is fillTo for a publisher whose subscriber doesn't read.
func fill(t *testing.T, pub *pubsub.Publisher, blocked time.Duration) (accepted int) {
	t.Helper()
	return fillTo(t, pub, 0, blocked, func(s pubsub.Stats) bool { return s.SentBytes > 500_000 })
}

func TestLoneSubscriberMakesThePublisherWait(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.StallTimeout = time.Second
		pub, sub := publisher(t, cfg, url), subscriber(t, config(t), url)
		OK(t, pub.WaitSubscribers(Context(t), 1))
		accepted := fill(t, pub, cfg.StallTimeout*3/4)
		if s := pub.Stats(); s.WaitingBytes > 2<<20 || s.Accepted != int64(accepted) || s.Peers[0].Waiting != s.Waiting {
			t.Errorf("after %d messages: %+v", accepted, s)
		}
		defer Go(t, func() error {
			return errors.Join(send(t, pub, accepted, flood, sized(floodSize)), pub.Flush(Context(t)))
		})()
		OK(t, receive(t, sub, 0, flood, sized(floodSize)))
	})
}

func TestCloseGivesUpAndSaysHowMuchWasLeft(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.StallTimeout = time.Second
		pub, _ := linked(t, cfg, url)
		fill(t, pub, 200*time.Millisecond)
		err := pub.Close()
		loss, ok := errors.AsType[*pubsub.LossError](err)
		s := pub.Stats()
		if balanced(t, s); !ok || loss.Messages == 0 || loss.Messages != s.Lost || s.Waiting != 0 {
			t.Errorf("Close: %v; stats %+v", err, s)
		}
		is(t, pub.Close(), pubsub.ErrLost)
	})
}

func TestSubscriberThatLeavesIsNoError(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		pub, sub := linked(t, config(t), url)
		fill(t, pub, 100*time.Millisecond)
		OK(t, errors.Join(sub.Close(), send(t, pub, 0, flood, sized(floodSize)), pub.Flush(Context(t)), pub.Close()))
		// A plain subscriber that is closing may read all that is left, which then counts as sent.
		if s := pub.Stats(); s.Left != 1 || s.Lost == 0 && !IsPlain(t) || s.CutOff != 0 {
			t.Errorf("stats: %+v", s)
		}
		balanced(t, pub.Stats())
	})
}

func TestDropSkipsOnlyForTheLaggard(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.Drop, cfg.SendBuffer, cfg.UntilClose = true, 512<<10, true
		pub, healthy := linked(t, cfg, url)
		laggard := subscriber(t, cfg, url)
		OK(t, pub.WaitSubscribers(Context(t), 2))
		for n := 0; n < flood; n += 100 {
			OK(t, errors.Join(send(t, pub, n, n+100, sized(floodSize)), receive(t, healthy, n, n+100, sized(floodSize))))
		}
		s := pub.Stats()
		if balanced(t, s); s.Dropped == 0 || s.Peers[0].Dropped*s.Peers[1].Dropped != 0 {
			t.Fatalf("stats: %+v", s)
		}
		closed := Go(t, pub.Close)
		got, missed := untilEnd(t, laggard)
		closed()
		if s = pub.Stats(); int64(len(got))+s.Dropped != flood || !IsPlain(t) && missed != s.Dropped {
			t.Errorf("%d arrived, gaps told of %d, and stats are %+v", len(got), missed, s)
		}
	})
}

func TestRetainReplaysTheLastValues(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.Retain = true
		pub := publisher(t, cfg, url)
		for _, m := range []string{"a1", "b1", "c1", "a2"} {
			publish(t, pub, m[:1], m[1:])
		}
		sub := subscriber(t, cfg, url, "a", "b")
		expect(t, sub, "b=1", "a=2")
		publish(t, pub, "b", "2")
		expect(t, sub, "b=2")
		OK(t, pub.BreakLinks(Context(t)))
		if showsBreaks(t, url) {
			is(t, nextError(t, sub), pubsub.ErrGap)
		}
		if IsPlain(t) { // it is a new subscriber now
			expect(t, sub, "a=2", "b=2")
		}
		publish(t, pub, "a", "3")
		expect(t, sub, "a=3")
		balanced(t, pub.Stats())
	})
}

func TestRetainJoinsTheLiveStreamSeamlessly(t *testing.T) {
	Both(t, []string{"tcp", "mem"}, func(t *testing.T, url string) {
		const topics = 7
		cfg := config(t)
		cfg.Retain = true
		pub := publisher(t, cfg, url)
		var stop atomic.Bool
		defer stop.Store(true)
		Go(t, func() (err error) {
			for n, ctx := 0, context.WithoutCancel(t.Context()); !stop.Load() && err == nil; n++ {
				err = pub.Publish(ctx, fmt.Sprint(n%topics), Payload(n, 64))
			}
			return err
		})
		for range 10 {
			sub := subscriber(t, cfg, url)
			m, err := sub.Recv(Context(t))
			first, damaged := Number(m.Payload)
			OK(t, errors.Join(err, damaged, receive(t, sub, first+1, first+1000, sized(64)), sub.Close()))
		}
	})
}

func TestRetainForgetsTheOldestAtItsBound(t *testing.T) {
	t.Parallel()
	var log Buffer
	pub := publisher(t, pubsub.Config{Logger: log.Logger(), Retain: true, RetainBytes: 4000}, URL(t, "mem"))
	value := strings.Repeat("x", 1000)
	for _, topic := range []string{"a", "b", "c", "a", "d", "e"} {
		publish(t, pub, topic, value)
	}
	publish(t, pub, "d", strings.Repeat("too large to keep", 1000))
	sub := subscriber(t, config(t), pub.Addr())
	publish(t, pub, "live", "")
	expect(t, sub, "a="+value, "e="+value, "live=")
	if s := pub.Stats(); s.Evicted != 3 || strings.Count(log.String(), "RetainBytes") != 1 {
		t.Errorf("stats %+v, log:\n%s", s, &log)
	}
}

func TestDropWithRetainLeavesNoPriceStale(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.Drop, cfg.Retain, cfg.SendBuffer, cfg.UntilClose = true, true, 256<<10, true
		pub, sub := linked(t, cfg, url)
		want, got, ctx := map[string]int{}, map[string]int{}, Context(t)
		for n := 1; n <= flood; n++ {
			topic := fmt.Sprint(n % 5)
			if n%1000 == 0 {
				topic = fmt.Sprint("rare", n)
			}
			OK(t, pub.Publish(ctx, topic, Payload(n, floodSize)))
			want[topic] = n
		}
		Go(t, pub.Close)
		last := 0
		for m, err := range sub.Messages(ctx) {
			if errors.Is(err, pubsub.ErrGap) && !IsPlain(t) {
				continue
			}
			n, damaged := Number(m.Payload)
			if OK(t, errors.Join(err, damaged)); n <= last {
				t.Fatalf("message %d came after %d", n, last)
			}
			got[m.Topic], last = n, n
		}
		if fmt.Sprint(got) != fmt.Sprint(want) || pub.Stats().Dropped == 0 {
			t.Errorf("got %v\nwant %v\nstats %+v", got, want, pub.Stats())
		}
		balanced(t, pub.Stats())
	})
}

// What the kernel still holds is no delivery, even where its queue can't be measured.
func TestCloseReportsWhatAPlainPeerNeverGot(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.StallTimeout = 200 * time.Millisecond
	pub := publisher(t, cfg, URL(t, "tcp"))
	Greet(t, pub.Addr(), mangos.ProtoSub)
	OK(t, errors.Join(pub.WaitSubscribers(Context(t), 1), send(t, pub, 0, 350, sized(1000)), pub.Flush(Context(t))))
	is(t, pub.Close(), pubsub.ErrLost)
}
