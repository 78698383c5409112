package pubsub_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/enginetest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, scheme := range everywhere {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			enginetest.Run(t, func(t *testing.T) (pubsub.Config, string) { return config(t), URL(t, scheme) })
		})
		t.Run(scheme+" filtering at the source", func(t *testing.T) {
			t.Parallel()
			enginetest.Run(t, func(t *testing.T) (pubsub.Config, string) { return atSource(t), URL(t, scheme) })
		})
	}
}

func TestBurstOf100000(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		pub, sub := linked(t, config(t), url)
		Go(t, func() error { return errors.Join(send(t, pub, 0, 100_000, sized(64)), pub.Close()) })
		OK(t, receive(t, sub, 0, 100_000, sized(64)))
	})
}

func TestMixedSizesStayIntactWhenKept(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		const count = 3000
		cfg := config(t)
		cfg.Reverse = true // so that the listener's budget and WebSocket masking take part
		sub := subscriber(t, cfg, url)
		pub := publisher(t, cfg, url)
		OK(t, pub.WaitSubscribers(Context(t), 1))
		Go(t, func() error { return send(t, pub, 0, count, MixedSize) })
		var kept [][]byte
		for m, err := range sub.Messages(Context(t)) {
			OK(t, err)
			_ = append(m.Payload, "must not reach a neighbour"...)
			if kept = append(kept, m.Payload); len(kept) == count {
				break
			}
		}
		for n, payload := range kept {
			OK(t, Is(payload, n, MixedSize(n)))
		}
	})
}

func TestLargestMessage(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		const largest = 16<<20 - len("n|")
		pub, sub := linked(t, config(t), url)
		is(t, pub.Publish(Context(t), "n", make([]byte, largest+1)), pubsub.ErrTooLarge)
		Go(t, func() error { return errors.Join(send(t, pub, 0, 1, sized(largest)), send(t, pub, 1, 5, sized(8))) })
		OK(t, errors.Join(receive(t, sub, 0, 1, sized(largest)), receive(t, sub, 1, 5, sized(8))))
	})
}

func TestPublishRightAfterTheWait(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		pub := publisher(t, config(t), url)
		for i := range 30 {
			sub := subscriber(t, config(t), url)
			OK(t, pub.WaitSubscribers(Context(t), i+1))
			publish(t, pub, "t", fmt.Sprint(i))
			expect(t, sub, fmt.Sprint("t=", i))
		}
	})
}

func TestDiscardsAreCountedAndLoggedOnce(t *testing.T) {
	t.Parallel()
	var log Buffer
	pub := publisher(t, pubsub.Config{Logger: log.Logger()}, URL(t, "tcp"))
	OK(t, send(t, pub, 0, 50, sized(8)))
	if s := pub.Stats(); s.Discarded != 50 || s.Accepted != 0 || bytes.Count([]byte(log.String()), []byte("\n")) != 1 {
		t.Errorf("stats %+v, log:\n%s", s, &log)
	}
	Mentions(t, &log, "WaitSubscribers", "Backlog")
}

func TestBacklogWaitsForEachNextSubscriber(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.Backlog, cfg.SendBuffer = true, 32<<10
		pub := publisher(t, cfg, url)
		next := 0
		for range 2 {
			first := next
			next = fillTo(t, pub, next, 100*time.Millisecond, func(s pubsub.Stats) bool { return s.WaitingBytes >= 32<<10 })
			if s := pub.Stats(); s.Waiting != int64(next-first) || s.WaitingBytes > 96<<10 {
				t.Fatalf("after %d messages: %+v", next-first, s)
			}
			sub := subscriber(t, cfg, url)
			OK(t, errors.Join(receive(t, sub, first, next, sized(1000)), sub.Close()))
			Eventually(t, "the subscriber has left", func() bool { return len(pub.Stats().Peers) == 0 })
		}
		OK(t, pub.Close())
		balanced(t, pub.Stats())
	})
}

func TestTenPublishersOneCollector(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		const publishers, count = 10, 3000
		cfg := config(t)
		cfg.Reverse, cfg.Backlog = true, true
		for p := range publishers {
			pub := publisher(t, cfg, url)
			Go(t, func() (err error) {
				for n, ctx := 0, Context(t); n < count && err == nil; n++ {
					err = pub.Publish(ctx, fmt.Sprint(p), Payload(n, 100))
				}
				return errors.Join(err, pub.Close())
			})
		}
		sub, ctx := subscriber(t, cfg, url), Context(t)
		next, topicOf := map[string]int{}, map[*pubsub.Peer]string{}
		for range publishers * count {
			m, err := sub.Recv(ctx)
			OK(t, errors.Join(err, Is(m.Payload, next[m.Topic], 100)))
			if known, ok := topicOf[m.Peer]; ok && known != m.Topic {
				t.Fatalf("peer %v sent topics %s and %s", m.Peer, known, m.Topic)
			}
			next[m.Topic]++
			topicOf[m.Peer] = m.Topic
		}
		if len(topicOf) != publishers {
			t.Errorf("got %d peers", len(topicOf))
		}
	})
}

func TestAQuietPublisherIsNotStuckBehindALoudOne(t *testing.T) {
	t.Parallel()
	loud, sub := linked(t, config(t), URL(t, "tcp"))
	quiet := publisher(t, config(t), URL(t, "ipc"))
	OK(t, errors.Join(sub.Dial(Context(t), quiet.Addr()), quiet.WaitSubscribers(Context(t), 1)))
	OK(t, errors.Join(send(t, loud, 0, 10_000, sized(64)), loud.Close())) // having left gives it no priority
	publish(t, quiet, "quiet", "")
	Eventually(t, "all has arrived", func() bool { return sub.Stats().Received == 10_001 })
	for n := 0; ; n++ {
		m, err := sub.Recv(Context(t))
		if OK(t, err); m.Topic == "quiet" {
			return
		} else if n > 1000 {
			t.Fatal("the quiet publisher got no turn")
		}
	}
}

func TestOnePublisherManyEndpoints(t *testing.T) {
	t.Parallel()
	pub := publisher(t, config(t), "tcp://127.0.0.1:0")
	for _, scheme := range everywhere {
		OK(t, pub.Listen(Context(t), URL(t, scheme)))
	}
	var subs []*pubsub.Subscriber
	for _, url := range pub.Addrs() {
		subs = append(subs, subscriber(t, config(t), url))
	}
	Mentions(t, subs[0].Dial(Context(t), pub.Addr()), "already")
	OK(t, pub.WaitSubscribers(Context(t), len(everywhere)+1))
	Go(t, func() error { return send(t, pub, 0, 500, MixedSize) })
	for _, sub := range subs {
		defer Go(t, func() error { return receive(t, sub, 0, 500, MixedSize) })()
	}
}

func TestConcurrentReceiversGetEachMessageOnce(t *testing.T) {
	Both(t, []string{"tcp", "wss", "mem"}, func(t *testing.T, url string) {
		const count = 20_000
		cfg := config(t)
		cfg.UntilClose = true
		pub, sub := linked(t, cfg, url)
		Go(t, func() error { return errors.Join(send(t, pub, 0, count, sized(64)), pub.Close()) })
		var mu sync.Mutex
		seen := map[int]int{}
		note := func(_, payload []byte) error {
			n, err := Number(payload)
			mu.Lock()
			defer mu.Unlock()
			seen[n]++
			return err
		}
		scan := Go(t, func() error { return sub.Scan(Context(t), note) })
		impatient := Go(t, func() error {
			for { // most of these calls are cancelled in the middle of a read
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Microsecond)
				m, err := sub.Recv(ctx)
				if cancel(); err == nil {
					err = note(nil, m.Payload)
				}
				if errors.Is(err, io.EOF) {
					return nil
				} else if err != nil && !errors.Is(err, context.DeadlineExceeded) {
					return err
				}
			}
		})
		for m, err := range sub.Messages(Context(t)) {
			OK(t, errors.Join(err, note(nil, m.Payload)))
		}
		scan()
		impatient()
		for n := range count {
			if seen[n] != 1 {
				t.Fatalf("message %d arrived %d times", n, seen[n])
			}
		}
	})
}

func TestTenThousandPatterns(t *testing.T) {
	t.Parallel()
	pub := publisher(t, config(t), URL(t, "mem"))
	sub := subscriber(t, config(t), pub.Addr(), "end")
	var topics, want []string
	for i := range 10_000 {
		OK(t, sub.Subscribe(Context(t), fmt.Sprintf([]string{"exact%d", "prefix%d.*"}[i%2], i)))
		if i%97 == 0 {
			topic := fmt.Sprintf([]string{"exact%d", "prefix%d.x"}[i%2], i)
			topics, want = append(topics, topic, "no"+topic, fmt.Sprint("exact", i, "x")), append(want, topic+"=")
		}
	}
	OK(t, pub.PublishTopics(Context(t), append(topics, "end"), nil))
	expect(t, sub, append(want, "end=")...)
	if s := sub.Stats(); s.Filtered != int64(2*len(want)) || s.Peers[0].Filtered != s.Filtered {
		t.Errorf("stats: %+v", s)
	}
}

func TestSeparators(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.Separator = "\x00"
	pub, sub := linked(t, cfg, URL(t, "tcp"))
	raw := subscriber(t, pubsub.Config{Raw: true}, pub.Addr(), "a|", "*")
	OK(t, pub.WaitSubscribers(Context(t), 2))
	is(t, pub.Publish(Context(t), "a\x00b", nil), pubsub.ErrBadTopic)
	publish(t, pub, "other", "")
	publish(t, pub, "a|b", "c\x00d")
	publish(t, pub, "", "*star")
	expect(t, sub, "other=", "a|b=c\x00d", "=*star")
	expect(t, raw, "=a|b\x00c\x00d", "=*star")
}

func TestBadConfigs(t *testing.T) {
	t.Parallel()
	for word, cfg := range map[string]pubsub.Config{
		"Drop":         {Backlog: true, Drop: true},
		"Retain":       {Backlog: true, Retain: true},
		"one byte":     {Separator: "→"},
		"Raw":          {Raw: true, Separator: ":"},
		"RetainBytes":  {RetainBytes: -1},
		"MaxSize":      {Link: pubsub.Link{MaxSize: -1}},
		"1 GiB":        {Link: pubsub.Link{MaxSize: 1<<30 + 1}},
		"MaxPeers":     {Link: pubsub.Link{MaxPeers: -1}},
		"StallTimeout": {Link: pubsub.Link{StallTimeout: -1}},
	} {
		_, err := cfg.NewPublisher(Context(t), URL(t, "mem"))
		Mentions(t, err, word)
	}
	_, err := pubsub.NewSubscriber(Context(t), "redis://:secret@localhost:1")
	if Mentions(t, err, "imports", "pubsub/redis"); bytes.Contains([]byte(err.Error()), []byte("secret")) {
		t.Errorf("the password is in %v", err)
	}
}

func TestAPublisherThatComesBackStaysInOrder(t *testing.T) {
	Both(t, []string{"tcp", "ipc", "mem"}, func(t *testing.T, url string) {
		if IsPlain(t) && strings.HasPrefix(url, "ipc") {
			NeedLinux(t) // only the kernel can tell that such a peer has gone
		}
		cfg := pubsub.Config{Link: LinkFor(t), Reverse: true, Backlog: true}
		sub := subscriber(t, cfg, url)
		for life := range 3 {
			pub := publisher(t, cfg, url)
			OK(t, errors.Join(send(t, pub, life*500, (life+1)*500, sized(1000)), pub.Close()))
		}
		OK(t, receive(t, sub, 0, 1500, sized(1000)))
	})
}

func TestWaitPublishersDoesNotCountOneTwice(t *testing.T) {
	t.Parallel()
	pub, sub := linked(t, config(t), URL(t, "mem"))
	defer Go(t, func() (err error) {
		for ctx := Within(t, 100*time.Millisecond); ctx.Err() == nil && err == nil; {
			err = errors.Join(pub.WaitSubscribers(Context(t), 1), pub.BreakLinks(Context(t)))
		}
		return err
	})()
	is(t, sub.WaitPublishers(Within(t, 100*time.Millisecond), 2), context.DeadlineExceeded)
}

func TestUsingTheSubscriberInsideItsOwnLoop(t *testing.T) {
	t.Parallel()
	pub, sub := linked(t, pubsub.Config{Link: LinkFor(t), UntilClose: true}, URL(t, "tcp"))
	OK(t, errors.Join(send(t, pub, 0, 2000, sized(8)), pub.Publish(Context(t), "end", nil), pub.Close()))
	n := 0
	for _, leave := range []string{"break", "cancel", "unsubscribe"} {
		ctx, cancel := context.WithCancel(Context(t))
		last := n + 500
		for m, err := range sub.Messages(ctx) {
			if n > last {
				if leave == "cancel" && !errors.Is(err, context.Canceled) || leave == "unsubscribe" && m.Topic != "end" {
					t.Fatalf("after %s: %q, %v", leave, m.Topic, err)
				}
				continue
			}
			OK(t, errors.Join(err, Is(m.Payload, n, 8)))
			if n++; n%70 == 0 {
				OK(t, receive(t, sub, n, n+1, sized(8)))
				n++
			}
			if n > last && leave == "break" {
				break
			} else if n > last && leave == "cancel" {
				cancel()
			} else if n > last {
				OK(t, errors.Join(sub.Unsubscribe(ctx, "*"), sub.Subscribe(ctx, "end")))
			}
		}
		cancel()
	}
	if s := sub.Stats(); s.Filtered != int64(2000-n) {
		t.Errorf("after %d messages: %+v", n, s)
	}
}
