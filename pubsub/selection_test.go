package pubsub_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func atSource(t *testing.T) pubsub.Config {
	cfg := config(t)
	cfg.FilterAtSource = true
	return cfg
}

func permitting(cfg pubsub.Config, patterns ...string) pubsub.Config {
	cfg.Permit = func(*pubsub.Peer) []string { return patterns }
	return cfg
}

// until returns the messages before one with the topic "end", as topic=payload.
func until(t *testing.T, sub *pubsub.Subscriber) (got []string) {
	t.Helper()
	for {
		m, err := sub.Recv(Context(t))
		if OK(t, err); m.Topic == "end" {
			return got
		}
		got = append(got, m.Topic+"="+string(m.Payload))
	}
}

func same(t *testing.T, got, want []string) {
	t.Helper()
	for i := range max(len(got), len(want)) {
		if i >= min(len(got), len(want)) || got[i] != want[i] {
			t.Fatalf("got %d messages, want %d; from index %d on, got %.40q, want %.40q", len(got), len(want), i, got[i:min(len(got), i+3)], want[i:min(len(want), i+3)])
		}
	}
}

func TestADashboardIsSentOnlyWhatItWants(t *testing.T) {
	Each(t, everywhere, func(t *testing.T, url string) {
		cfg := atSource(t)
		cfg.Retain = true
		pub := publisher(t, cfg, url)
		round := func(price string) {
			for i := range 50_000 {
				OK(t, pub.Publish(t.Context(), fmt.Sprintf("md.eq.v%d.S%d", i%10, i/10), []byte(price)))
			}
		}
		round("old")
		sub := subscriber(t, cfg, pub.Addr(), "md.*.*.S77")
		for _, price := range []string{"old", "new"} {
			for venue := range 10 {
				expect(t, sub, fmt.Sprintf("md.eq.v%d.S77=%s", venue, price))
			}
			if price == "old" {
				round("new")
			}
		}
		waited := Go(t, func() error { return errors.Join(pub.WaitTaken(Context(t)), pub.Close()) })
		is(t, func() error { _, err := sub.Recv(Within(t, 100*time.Millisecond)); return err }(), context.DeadlineExceeded)
		waited()
		if in, out := sub.Stats(), pub.Stats(); in.Received != 20 || in.Gaps > 0 || out.Sent != 20 || out.Accepted != 20 {
			t.Errorf("the subscriber has %+v, and the publisher %+v", in.Traffic, out.Traffic)
		}
	})
}

// Subscribers of every kind change their patterns in step, and must all get what a naive model does.
func TestTheSameMessagesComeWhoeverFilters(t *testing.T) {
	t.Parallel()
	for seed := range uint64(Lighter(12)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 15))
			word := func(parts ...string) (w string) {
				for range 1 + random.IntN(4) {
					w += parts[random.IntN(len(parts))]
				}
				return w
			}
			pattern := func() string { return word("a", "b", "a.", "b/", "*", "*.", "*") }
			cfg, permit := config(t), []string{"*"}
			if cfg.SendBuffer, cfg.ResumeBytes = 20_000, 100_000; seed%2 == 0 {
				cfg.Store, cfg.ResumeBytes = t.TempDir(), 20_000 // subscribers go back and forth between memory and disk
			}
			if seed%3 == 0 {
				permit = []string{"end", "a*", pattern(), pattern()}
			}
			pub := publisher(t, permitting(cfg, permit...), URL(t, "tcp"))
			OK(t, errors.Join(pub.Listen(Context(t), URL(t, "mem")), pub.Listen(Context(t), URL(t, "ipc"))))
			plain, urls := config(t), pub.Addrs()
			plain.PlainSP = true
			subs := []*pubsub.Subscriber{
				subscriber(t, config(t), NewProxy(t, urls[0], 4).URL, "end"), subscriber(t, plain, urls[0], "end"),
				subscriber(t, atSource(t), NewProxy(t, urls[0], 10).URL, "end"), subscriber(t, atSource(t), urls[1], "end"), subscriber(t, atSource(t), urls[2], "end"),
			}
			for _, sub := range subs {
				OK(t, sub.WaitPublishers(Context(t), 1))
			}
			OK(t, pub.WaitSubscribers(Context(t), len(subs))) // a plain one can't know that it has been counted
			publish(t, pub, "end", "")
			patterns, all := map[string]bool{}, []pubsub.Message(nil)
			wanted := func(messages []pubsub.Message) (want []string) {
				for _, m := range messages {
					matches := func(p string) bool { return Matches(p, m.Topic+"|") }
					if slices.ContainsFunc(slices.Collect(maps.Keys(patterns)), matches) && slices.ContainsFunc(permit, matches) {
						want = append(want, m.Topic+"="+string(m.Payload))
					}
				}
				return want
			}
			var batch []pubsub.Message
			for range 25 {
				var reading []func()
				want := wanted(batch)
				for _, sub := range subs {
					reading = append(reading, Go(t, func() error { same(t, until(t, sub), want); return nil }))
				}
				for _, done := range reading {
					done()
				}
				for p, change := pattern(), 0; change < 2; p, change = pattern(), change+1 {
					edit := (*pubsub.Subscriber).Subscribe
					if old := slices.Sorted(maps.Keys(patterns)); len(old) > random.IntN(6) {
						p, edit = old[random.IntN(len(old))], (*pubsub.Subscriber).Unsubscribe
						delete(patterns, p)
					} else if p = strings.ReplaceAll(p, "**", "*"); strings.Contains(p, "**") {
						continue
					} else {
						patterns[p] = true
					}
					for _, sub := range subs {
						OK(t, edit(sub, Context(t), p))
					}
				}
				batch = nil
				for n := range random.IntN(1 << random.IntN(11)) {
					batch = append(batch, pubsub.Message{Topic: word("a", "b", "a.", "b.", "b/"), Payload: Payload(len(all)+n, min(MixedSize(len(all)+n), 30_000))})
				}
				all = append(all, batch...)
				Go(t, func() error {
					var err error
					for part := range slices.Chunk(batch, 1+len(batch)%50) {
						err = errors.Join(err, pub.PublishBatch(t.Context(), part))
					}
					return errors.Join(err, pub.Publish(t.Context(), "end", nil))
				})
			}
			for _, sub := range subs {
				defer Go(t, func() error { same(t, until(t, sub), wanted(batch)); return nil })()
			}
			if cfg.Store == "" {
				return
			}
			for _, cfg := range []pubsub.Config{config(t), atSource(t)} {
				replay := subscriber(t, with(cfg, "", pubsub.Oldest), NewProxy(t, urls[0], 3).URL, append(slices.Collect(maps.Keys(patterns)), "end")...)
				var got []string
				for range 26 {
					got = append(got, until(t, replay)...)
				}
				same(t, got, wanted(all))
			}
		})
	}
}

func TestASubscribersOwnSeparatorAppliesAtTheSource(t *testing.T) {
	t.Parallel()
	raw, colon := atSource(t), atSource(t)
	raw.Raw, colon.Separator = true, ":"
	pub := publisher(t, config(t), URL(t, "mem"))
	byPrefix, byColon := subscriber(t, raw, pub.Addr(), "a*|x"), subscriber(t, colon, pub.Addr(), "ab|x")
	OK(t, pub.PublishTopics(Context(t), []string{"a", "ab", "a*"}, []byte("x:y")))
	expect(t, byPrefix, "=a*|x:y")
	expect(t, byColon, "ab|x=y")
}

func TestUnwantedMessagesHoldNobodyUp(t *testing.T) {
	Both(t, []string{"tcp", "mem"}, func(t *testing.T, url string) {
		for _, drop := range []bool{false, true} {
			cfg := permitting(atSource(t), "end")
			cfg.Drop, cfg.SendBuffer, cfg.ResumeBytes = drop, 100_000, 64<<20
			pub, sub := linked(t, cfg, url)
			publish(t, pub, "end", "")
			expect(t, sub, "end=")
			OK(t, send(t, pub, 0, 20_000, sized(1000)))
			publish(t, pub, "end", "")
			expect(t, sub, "end=")
			if OK(t, errors.Join(pub.Close(), sub.Close())); pub.Stats().Accepted != 2 || sub.Stats().Received != 2 {
				t.Errorf("%+v", pub.Stats().Traffic)
			}
		}
	})
}

// The publisher goes far beyond ResumeBytes with no word from the subscriber.
func TestWhatIsUnwantedIsNoGapAfterABreak(t *testing.T) {
	t.Parallel()
	for _, change := range []bool{false, true} {
		cfg := atSource(t)
		cfg.ResumeBytes, cfg.SendBuffer, cfg.StallTimeout = 1<<20, 100_000, time.Hour
		pub := publisher(t, cfg, URL(t, "tcp"))
		proxy := NewProxy(t, pub.Addr(), 0)
		sub := subscriber(t, cfg, proxy.URL, "a")
		OK(t, pub.WaitSubscribers(Context(t), 1))
		publish(t, pub, "a", "before")
		expect(t, sub, "a=before")
		is(t, func() error { _, err := sub.Recv(Within(t, 0)); return err }(), context.DeadlineExceeded)
		OK(t, pub.WaitTaken(Context(t)))
		proxy.Freeze()
		OK(t, send(t, pub, 0, 10_000, sized(1000)))
		if publish(t, pub, "a", "after"); change {
			// A context that ends before the call has begun would keep the pattern from being added.
			ctx, cancel := context.WithCancel(t.Context())
			subscribed := make(chan error, 1)
			go func() { subscribed <- sub.Subscribe(ctx, "b") }()
			Eventually(t, "the pattern is added", func() bool { return socket.Of(sub).Has(filter.Pattern{Text: "b"}) })
			cancel()
			is(t, <-subscribed, context.Canceled)
		}
		if proxy.HangUp(); change { // the publisher can't know whether any of them were b's
			is(t, nextError(t, sub), pubsub.ErrGap)
		}
		expect(t, sub, "a=after")
	}
}

func TestALateSubscriberTakesWhatItDoesNotWant(t *testing.T) {
	t.Parallel()
	for _, cfg := range []pubsub.Config{config(t), stored(t)} {
		cfg.Backlog = true
		pub := publisher(t, cfg, URL(t, "mem"))
		OK(t, errors.Join(send(t, pub, 0, 100, sized(8)), pub.Publish(Context(t), "a", nil), send(t, pub, 0, 100, sized(8))))
		Eventually(t, "all is in the backlog", func() bool { return pub.Stats().Waiting == 201 })
		sub := subscriber(t, atSource(t), pub.Addr(), "a")
		expect(t, sub, "a=")
		Go(t, func() error { _, _ = sub.Recv(t.Context()); return nil })
		Eventually(t, "the backlog is taken", func() bool { // which WaitTaken would ask for
			if cfg.Store != "" {
				return shelf(t, cfg).State.Taken == 201
			}
			taken, _ := socket.Of(pub).Taken(t.Context(), -1)
			return taken == 201
		})
	}
}

func TestTheBooksLeaveOutWhatIsWithheld(t *testing.T) {
	t.Parallel()
	cfg := permitting(config(t), "a")
	pub, sub := linked(t, cfg, URL(t, "mem"))
	publish(t, pub, "a", "")
	expect(t, sub, "a=")
	OK(t, errors.Join(send(t, pub, 0, 1000, sized(8)), sub.Close(), pub.WaitTaken(Context(t))))

	const count = 70_000 // more than are remembered one by one
	cfg.ManualAck = true
	pub, sub = linked(t, cfg, URL(t, "mem"))
	Go(t, func() (err error) {
		for n := 0; n < count && err == nil; n++ {
			err = pub.PublishTopics(t.Context(), []string{"b", "b", "a"}, nil)
		}
		return err
	})
	for range count {
		_, err := sub.Recv(t.Context())
		OK(t, err)
	}
	OK(t, sub.Close())
	is(t, pub.WaitTaken(Context(t)), pubsub.ErrLost)
	if s := pub.Stats(); s.Sent < 0 || s.Sent > 2 || s.Accepted != count { // the split is an estimate then
		t.Errorf("%+v", s.Traffic)
	}
}

func TestNothingOutsidePermitIsSent(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		for _, setUp := range []func(*pubsub.Config){
			func(c *pubsub.Config) { c.Retain = true }, func(c *pubsub.Config) { c.Backlog = true },
			func(c *pubsub.Config) { c.Store, c.Backlog = t.TempDir(), true }, func(c *pubsub.Config) { c.Store, c.Retain = t.TempDir(), true },
		} {
			cfg := permitting(config(t), "open.*", "*.open", "end")
			setUp(&cfg)
			pub := publisher(t, cfg, url)
			round := func(payload string) {
				OK(t, pub.PublishTopics(Context(t), []string{"secret", "open.a", "open", "", "b.open", "b.c.open", "secret.open.x"}, []byte(payload)))
				publish(t, pub, "secret", strings.Repeat("large enough to be sent by another path", 2000))
			}
			if round("early"); cfg.Store != "" {
				OK(t, pub.Close())
				pub = publisher(t, cfg, url)
			}
			cfg.FilterAtSource = cfg.Store != ""
			sub := subscriber(t, cfg, url, "end", "open*", "b*")
			expect(t, sub, "open.a=early", "b.open=early")
			OK(t, sub.Subscribe(Context(t), "secret", "*.*.*", "*"))
			round("late")
			publish(t, pub, "end", "")
			if same(t, until(t, sub), []string{"open.a=late", "b.open=late"}); sub.Stats().Received != 5 {
				t.Errorf("more has come than was handed out: %+v", sub.Stats().Traffic)
			}
			OK(t, errors.Join(sub.Close(), pub.Close()))
		}
	})
}

func TestPermitIsAskedAgainForEachLink(t *testing.T) {
	t.Parallel()
	cfg, rights := stored(t), make(chan []string, 3)
	defer close(rights) // so that a link too many can't hold up Close
	cfg.Retain, cfg.TLS = true, TLS().Clone()
	cfg.TLS.ClientCAs = Authority().Pool
	cfg.Permit = func(p *pubsub.Peer) []string {
		if p.Cert.Subject.CommonName == "thief" {
			return []string{"a", "end"}
		}
		return <-rights
	}
	pub := publisher(t, cfg, URL(t, "tls+tcp"))
	round := func(payload string) { OK(t, pub.PublishTopics(Context(t), []string{"a", "b", "end"}, []byte(payload))) }
	round("1")
	rights <- []string{"*"}
	proxy := NewProxy(t, pub.Addr(), 0)
	owner := subscriber(t, with(config(t), "owner", pubsub.Start{}), proxy.URL)
	expect(t, owner, "a=1", "b=1", "end=1")

	proxy.HangUp()
	round("2")
	rights <- []string{"b", "end"}
	expect(t, owner, "b=2", "end=2")
	OK(t, owner.Close())

	round("3")
	for name, want := range map[string][]string{"owner": {"a=3"}, "other": {"a=1"}} {
		thief := with(config(t), name, pubsub.Oldest)
		thief.TLS = &tls.Config{RootCAs: Authority().Pool, Certificates: []tls.Certificate{Authority().Issue("thief")}}
		same(t, until(t, subscriber(t, thief, pub.Addr())), want)
	}
}

func TestAPermitThatIsEmptyOrWrongGivesNothing(t *testing.T) {
	Both(t, []string{"tcp", "inproc", "mem"}, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.UntilClose = true
		pub, sub := linked(t, permitting(cfg), url)
		OK(t, errors.Join(send(t, pub, 0, 10, sized(8)), pub.Close()))
		if numbers, missed := untilEnd(t, sub); len(numbers) > 0 || missed > 0 {
			t.Errorf("%v came, and %d were missed", numbers, missed)
		}
		OK(t, sub.Close())
		cfg, events := watched(t)
		pub = publisher(t, permitting(cfg, "*", "a|b"), url)
		subscriber(t, config(t), url)
		if Mentions(t, nextEvent(t, events, pubsub.Failed).Err, "Permit", `"a|b"`); len(pub.Stats().Peers) > 0 {
			t.Error("the peer was let in")
		}
	})
}

func TestPatternsBeyondTheLimitsAreRefused(t *testing.T) {
	t.Parallel()
	var many []string
	for i := range 10_000 {
		many = append(many, fmt.Sprint("md.*.", i))
	}
	cfg, events := watched(t)
	pub := publisher(t, cfg, URL(t, "tcp"))
	sub := subscriber(t, atSource(t), pub.Addr(), many...)
	for limit, patterns := range map[string][]string{"10000": {"one more"}, "255": {strings.Repeat("x", 256)}} {
		err := sub.Subscribe(Context(t), patterns...)
		is(t, err, pubsub.ErrBadTopic)
		Mentions(t, err, limit)
		_, err = atSource(t).NewSubscriber(Context(t), pub.Addr(), append(patterns, many...)...)
		Mentions(t, err, limit)
	}
	OK(t, errors.Join(pub.WaitSubscribers(Context(t), 1), sub.Unsubscribe(Context(t), "md.*.0"), sub.Subscribe(Context(t), "other")))

	// Peers written from docs/wire.md get past the subscriber's own check.
	wish := func(version uint64, patterns ...string) []byte {
		content := append(Length('|'), Length(version)...)
		for _, p := range patterns {
			content = append(append(content, 2, byte(len(p))), p...)
		}
		return append(Length('W'<<56|uint64(len(content))), content...)
	}
	var atOnce, oneByOne []byte
	for i, p := range append(many, "one more") {
		atOnce, oneByOne = append(atOnce, wish(0, p)...), append(oneByOne, wish(uint64(i+1), p)...)
	}
	for i, frames := range [][]byte{atOnce, oneByOne, wish(1, strings.Repeat("*.", 9))} {
		c := tracked(t, Connect(t, pub.Addr()), mangos.ProtoSub, byte(i))
		Go(t, func() error { _, err := c.Write(frames); return err })
		awaitFrame(t, c, 'X')
		Mentions(t, nextEvent(t, events, pubsub.Disconnected).Err, "a publisher takes")
	}
	OK(t, pub.PublishTopics(Context(t), []string{"one more", "md.x.0", "md.x.9999", "other"}, nil))
	expect(t, sub, "md.x.9999=", "other=")
}

func TestSubscribeWorksInsideAHandlerAndAnEvent(t *testing.T) {
	t.Parallel()
	cfg := atSource(t)
	pub := publisher(t, cfg, URL(t, "tcp"))
	var sub *pubsub.Subscriber
	cfg.OnEvent = func(e pubsub.Event) {
		if err := sub.Subscribe(t.Context(), "n"); err != nil && e.Kind == pubsub.Connected {
			t.Error(err)
		}
	}
	sub = subscriber(t, cfg, "", "end")
	OK(t, errors.Join(sub.Dial(Context(t), pub.Addr()), pub.WaitSubscribers(Context(t), 1)))
	Go(t, func() error {
		return errors.Join(send(t, pub, 0, 8000, sized(1000)), pub.Publish(Context(t), "b", nil))
	})
	Eventually(t, "the link is full", func() bool { return sub.Stats().Received > 1000 })
	seen := 0
	is(t, sub.Scan(Context(t), func(topic, _ []byte) error {
		if seen++; string(topic) == "b" {
			return pubsub.ErrPeerLeft
		}
		return sub.Subscribe(t.Context(), "b")
	}), pubsub.ErrPeerLeft)
	if seen != 8001 {
		t.Errorf("%d messages came", seen)
	}
}
