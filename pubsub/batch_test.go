package pubsub_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/internal/socket"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func batchOf(first, end int, size func(int) int) (batch []pubsub.Message) {
	for n := first; n < end; n++ {
		batch = append(batch, pubsub.Message{Topic: "n", Payload: Payload(n, size(n))})
	}
	return batch
}

func arrived(t *testing.T, sub *pubsub.Subscriber, count int64) {
	t.Helper()
	Eventually(t, "all has arrived", func() bool { return sub.Stats().Received == count })
}

func TestBatchesOfConcurrentPublishersStayWhole(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		const senders, rounds, each = 3, 10, 100
		pub, sub := linked(t, config(t), url)
		ctx := Context(t)
		for sender := range senders {
			Go(t, func() (err error) {
				for i := 0; i < rounds && err == nil; i++ {
					first := (sender*rounds + i) * each
					err = pub.PublishBatch(ctx, batchOf(first, first+each, MixedSize))
				}
				return err
			})
		}
		var kept []pubsub.Message
		for into := make([]pubsub.Message, 77); len(kept) < senders*rounds*each; {
			n, err := sub.RecvBatch(ctx, into)
			OK(t, err)
			kept = append(kept, into[:n]...)
		}
		for i, m := range kept {
			first, err := Number(kept[i/each*each].Payload)
			if OK(t, errors.Join(err, Is(m.Payload, first+i%each, MixedSize(first+i%each)))); m.Topic != "n" || !IsPlain(t) && m.Seq != uint64(i+1) {
				t.Fatalf("message %d has the topic %q and the number %d", i, m.Topic, m.Seq)
			}
		}
	})
}

func TestABatchIsAcceptedWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	cfg, ctx := config(t), Context(t)
	cfg.MaxSize = 2 << 20
	pub, sub := linked(t, cfg, URL(t, "mem"))
	good, large := pubsub.Message{Topic: "t"}, pubsub.Message{Topic: "t", Payload: make([]byte, cfg.MaxSize-2)}
	err := pub.PublishBatch(ctx, []pubsub.Message{good, {Topic: "a|b"}})
	is(t, err, pubsub.ErrBadTopic)
	Mentions(t, err, "index 1")
	is(t, pub.PublishBatch(ctx, []pubsub.Message{good, {Topic: "tt", Payload: large.Payload}}), pubsub.ErrTooLarge)
	is(t, pub.PublishBatch(ctx, slices.Repeat([]pubsub.Message{large}, 33)), pubsub.ErrTooLarge)
	is(t, pub.PublishBatch(Within(t, 0), []pubsub.Message{good}), context.DeadlineExceeded)
	OK(t, pub.PublishBatch(ctx, nil))
	OK(t, pub.PublishBatch(ctx, []pubsub.Message{{Payload: []byte("a|b")}, {Payload: []byte("c")}, {}}))
	expect(t, sub, "=a|b", "=c", "=")
	_, err = sub.RecvBatch(ctx, nil)
	is(t, err, io.ErrShortBuffer)

	// When the buffer is full, a batch that times out leaves nothing behind.
	sent := 0
	for ; pub.PublishBatch(Within(t, 50*time.Millisecond), batchOf(sent, sent+10, sized(50_000))) == nil; sent += 10 {
		continue
	}
	Go(t, func() error { return send(t, pub, sent, sent+1, sized(50_000)) })
	OK(t, receive(t, sub, 0, sent+1, sized(50_000)))
}

func TestABatchEndsAtAGapAndSpansPublishers(t *testing.T) {
	t.Parallel()
	cfg, url, ctx := config(t), URL(t, "mem"), Context(t)
	a, sub := linked(t, cfg, url)
	b := publisher(t, cfg, url)
	OK(t, errors.Join(send(t, a, 0, 500, sized(100)), send(t, b, 0, 500, sized(100)), a.BreakLinks(ctx), send(t, a, 500, 501, sized(100))))
	arrived(t, sub, 1001)
	into, next := make([]pubsub.Message, 2000), map[*pubsub.Peer]int{}
	for calls, gaps, total := 1, 0, 0; total < 1001; calls++ {
		n, err := sub.RecvBatch(ctx, into)
		if errors.Is(err, pubsub.ErrGap) && n == 0 {
			gaps++
		} else if OK(t, err); calls > 4 {
			t.Fatalf("%d calls brought only %d messages", calls, total)
		}
		for _, m := range into[:n] {
			if OK(t, Is(m.Payload, next[m.Peer], 100)); m.Seq == 501 && gaps != 1 {
				t.Fatalf("the message after the gap came after %d gaps", gaps)
			}
			next[m.Peer]++
		}
		total += n
	}
}

func TestABatchIsTakenAtTheNextCall(t *testing.T) {
	t.Parallel()
	cfg, url, ctx := config(t), URL(t, "mem"), Context(t)
	a, sub := linked(t, cfg, url)
	pubs := []*pubsub.Publisher{a, publisher(t, cfg, url)}
	for _, pub := range pubs {
		OK(t, send(t, pub, 0, 3, sized(8)))
	}
	arrived(t, sub, 6)
	if n, err := sub.RecvBatch(ctx, make([]pubsub.Message, 10)); n != 6 || err != nil {
		t.Fatal(n, err)
	}
	for _, pub := range pubs {
		is(t, pub.WaitTaken(Within(t, 100*time.Millisecond)), context.DeadlineExceeded)
		if taken, _ := socket.Of(pub).Taken(ctx, -1); taken != 0 {
			t.Fatalf("%d are taken", taken)
		}
	}
	_, err := sub.RecvBatch(Within(t, 0), make([]pubsub.Message, 1))
	is(t, err, context.DeadlineExceeded)
	for _, pub := range pubs {
		OK(t, pub.WaitTaken(ctx))
	}
}

// A fast loop is dealt many messages at a time. None of that may show.
func TestALoopInFullFlowStopsAtAnyMessage(t *testing.T) {
	t.Parallel()
	const count, at = 2000, 777
	for name, stop := range map[string]func(*testing.T, *pubsub.Publisher, *pubsub.Subscriber, context.CancelFunc) (next int){
		"cancel": func(_ *testing.T, _ *pubsub.Publisher, _ *pubsub.Subscriber, cancel context.CancelFunc) int {
			cancel()
			return at + 1
		},
		"receive beside it": func(t *testing.T, _ *pubsub.Publisher, sub *pubsub.Subscriber, cancel context.CancelFunc) int {
			OK(t, receive(t, sub, at+1, at+4, sized(8)))
			cancel()
			return at + 4
		},
		"block": func(t *testing.T, pub *pubsub.Publisher, _ *pubsub.Subscriber, cancel context.CancelFunc) int {
			if taken, err := socket.Of(pub).Taken(Context(t), at-1); taken != at || err != nil {
				t.Errorf("%d are taken: %v", taken, err)
			}
			cancel()
			return at + 1
		},
		"close": func(t *testing.T, _ *pubsub.Publisher, sub *pubsub.Subscriber, _ context.CancelFunc) int {
			OK(t, sub.Close())
			return at + 1
		},
		"drain": func(_ *testing.T, _ *pubsub.Publisher, sub *pubsub.Subscriber, _ context.CancelFunc) int {
			sub.Drain()
			return -1
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := config(t)
			cfg.Backlog = true
			pub, sub := linked(t, cfg, URL(t, "ipc"))
			OK(t, pub.PublishBatch(Context(t), batchOf(0, count, sized(8))))
			arrived(t, sub, count)
			ctx, cancel := context.WithCancel(Context(t))
			defer cancel()
			seen, next := 0, 0
			_ = sub.Scan(ctx, func(_, payload []byte) error { // each way of stopping has its own error
				if OK(t, Is(payload, seen, 8)); seen == at {
					next = stop(t, pub, sub, cancel)
				}
				seen++
				return nil
			})
			if next < 0 { // what arrived together is handed out or given back together
				next = seen
			} else if seen != at+1 {
				t.Fatalf("the loop went on to message %d", seen-1)
			}
			OK(t, sub.Close())
			OK(t, receive(t, subscriber(t, cfg, pub.Addr()), next, count, sized(8)))
		})
	}
}

func TestEveryWayToReceiveAtOnce(t *testing.T) {
	Each(t, []string{"ipc", "mem"}, func(t *testing.T, url string) {
		const count = 100_000
		pub, sub := linked(t, config(t), url)
		ctx, done := context.WithCancel(Context(t))
		defer done()
		var seen [count]atomic.Int32
		var total atomic.Int32
		got := func(topic string, payload []byte) {
			n, _ := strconv.Atoi(string(payload)) // a bad one counts as a second 0
			if seen[n].Add(1) > 1 || topic != fmt.Sprint("wanted.", n%1000) {
				t.Errorf("%s %s is wrong, or came twice", topic, payload)
			}
			if total.Add(1) == count {
				done()
			}
		}
		OK(t, errors.Join(sub.Subscribe(ctx, "wanted.*"), sub.Unsubscribe(ctx, "*")))
		var running sync.WaitGroup
		running.Go(func() {
			_ = sub.Scan(ctx, func(topic, payload []byte) error { got(string(topic), payload); return nil })
		})
		running.Go(func() {
			for m, err := range sub.Messages(ctx) {
				if err == nil {
					got(m.Topic, m.Payload)
				}
			}
		})
		for _, size := range []int{1, 50} {
			running.Go(func() {
				for into := make([]pubsub.Message, size); ctx.Err() == nil; {
					n, _ := sub.RecvBatch(ctx, into)
					for _, m := range into[:n] {
						got(m.Topic, m.Payload)
					}
					_ = sub.Subscribe(ctx, "other")
				}
			})
		}
		for n := range count {
			OK(t, pub.PublishTopics(Context(t), []string{"unwanted", fmt.Sprint("wanted.", n%1000)}, []byte(strconv.Itoa(n))))
		}
		if running.Wait(); total.Load() != count || sub.Stats().Filtered != count {
			t.Errorf("%d came, and %d were filtered", total.Load(), sub.Stats().Filtered)
		}
	})
}

func TestABusyPublisherKeepsNoGapFromABatch(t *testing.T) {
	t.Parallel()
	cfg, url, ctx := config(t), URL(t, "mem"), Context(t)
	busy, sub := linked(t, cfg, url)
	other := publisher(t, cfg, url)
	OK(t, errors.Join(send(t, busy, 0, 10_000, sized(100)), other.BreakLinks(ctx), send(t, other, 0, 1, sized(8))))
	arrived(t, sub, 10_001)
	for into, total := make([]pubsub.Message, 1024), 0; ; {
		n, err := sub.RecvBatch(ctx, into)
		if total += n; total > 2000 {
			t.Fatal("the gap is still waiting")
		} else if err != nil {
			is(t, err, pubsub.ErrGap)
			return
		}
	}
}
