package pubsub_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// eitherEnd runs a test with Retain, and with filtering in the subscriber and at the source.
func eitherEnd(t *testing.T, schemes []string, test func(t *testing.T, cfg pubsub.Config, url string)) {
	t.Parallel()
	for _, source := range []bool{false, true} {
		t.Run(fmt.Sprint("at the source ", source), func(t *testing.T) {
			Each(t, schemes, func(t *testing.T, url string) {
				cfg := config(t)
				cfg.Retain, cfg.FilterAtSource = true, source
				test(t, cfg, url)
			})
		})
	}
}

func TestSubscribeBringsTheValuesOfNewTopics(t *testing.T) {
	eitherEnd(t, everywhere, func(t *testing.T, cfg pubsub.Config, url string) {
		cfg.ManualAck = strings.HasPrefix(url, "ws")
		pub, long := publisher(t, cfg, url), strings.Repeat("x", 300)
		for _, price := range []string{"0", "1"} {
			OK(t, pub.PublishTopics(Context(t), []string{"a.SAP", "a.BMW", "b.SAP", "b.BMW", "c", long + "1", long + "2", "end"}, []byte(price)))
		}
		sub := subscriber(t, cfg, url, "a.*", "end")
		take := func(want ...string) {
			t.Helper()
			for _, w := range want {
				m, err := sub.Recv(Context(t))
				if got := fmt.Sprintf("%d:%s=%s", m.Seq, m.Topic, m.Payload); err != nil || got != w {
					t.Fatalf("got %s, %v; want %s", got, err, w)
				}
				sub.Ack(m)
			}
		}
		take("9:a.SAP=1", "10:a.BMW=1", "16:end=1")
		OK(t, sub.Subscribe(Context(t), "*.SAP", "a.BMW", "b.SAP", "none"))
		take("11:b.SAP=1")
		OK(t, errors.Join(sub.Unsubscribe(Context(t), "a.*", "a.BMW"), sub.Subscribe(Context(t), "c", "a.BMW")))
		take("10:a.BMW=1", "13:c=1")
		OK(t, errors.Join(sub.Subscribe(Context(t), "c*"), sub.Unsubscribe(Context(t), "c"))) // it has had that value
		OK(t, errors.Join(sub.Subscribe(Context(t), "c"), sub.Unsubscribe(Context(t), "c*")))
		if !cfg.FilterAtSource { // which can't have so long a pattern
			OK(t, sub.Subscribe(Context(t), long+"2"))
			take("15:" + long + "2=1")
		}
		publish(t, pub, "end", "2")
		take("17:end=2")
		sub.Drain()
		if OK(t, pub.WaitTaken(Context(t))); sub.Stats().Gaps > 0 {
			t.Errorf("%+v", sub.Stats().Traffic)
		}
	})
}

// Whenever a topic is added, its values never go back or repeat, and end at the last.
func TestValuesJoinTheLiveStreamWhileLinksBreak(t *testing.T) {
	eitherEnd(t, []string{"tcp"}, func(t *testing.T, cfg pubsub.Config, url string) {
		const topics = 3000
		pub, random := publisher(t, cfg, url), rand.New(rand.NewPCG(1, 15))
		last, got := make([]int, topics), make([]int, topics)
		update := func(topic, n int) error {
			last[topic] = n
			return pub.Publish(t.Context(), fmt.Sprintf("%d.%d", topic/10, topic%10), Payload(n, 200))
		}
		for topic := range topics {
			OK(t, update(topic, topic+1))
		}
		sub := subscriber(t, cfg, NewProxy(t, url, 12).URL, "end")
		OK(t, sub.WaitPublishers(Context(t), 1))
		published := Go(t, func() (err error) {
			for n := topics + 1; n < Lighter(60_000) && err == nil; n++ {
				err = update(random.IntN(1+random.IntN(topics)), n)
			}
			return err
		})
		Go(t, func() (err error) {
			for group := 0; group < topics/10 && err == nil; group++ {
				err = errors.Join(sub.Subscribe(t.Context(), fmt.Sprint(group, ".3")), sub.Subscribe(t.Context(), fmt.Sprint(group, ".*")))
			}
			published()
			return errors.Join(err, pub.Publish(t.Context(), "end", nil))
		})
		stale := func() bool { published(); return !slices.Equal(got, last) }
		for ended, batch := false, make([]pubsub.Message, 50); !ended || stale(); {
			n, err := sub.RecvBatch(Context(t), batch)
			OK(t, err)
			for _, m := range batch[:n] {
				if m.Topic == "end" {
					ended = true
					continue
				}
				topic, _ := strconv.Atoi(strings.Replace(m.Topic, ".", "", 1))
				value, err := Number(m.Payload)
				if OK(t, err); value <= got[topic] || uint64(value) != m.Seq {
					t.Fatalf("%s has the value %d as message %d, after %d", m.Topic, value, m.Seq, got[topic])
				}
				got[topic] = value
			}
		}
	})
}

func TestSubscribeWhileTheFirstValuesAreComing(t *testing.T) {
	eitherEnd(t, []string{"tcp"}, func(t *testing.T, cfg pubsub.Config, url string) {
		const count = 4000 // more than a link holds
		pub, proxy := publisher(t, cfg, url), NewProxy(t, url, 0)
		for n := range count {
			OK(t, pub.Publish(t.Context(), fmt.Sprint("ab"[n%2:][:1], n), Payload(n, 3000)))
		}
		sub := subscriber(t, cfg, proxy.URL, "a*", "end")
		Eventually(t, "some have come", func() bool { return sub.Stats().Received > 100 })
		OK(t, sub.Subscribe(Context(t), "b*"))
		proxy.HangUp()
		for seen := map[uint64]bool{}; len(seen) < count; {
			m, err := sub.Recv(Context(t))
			if OK(t, err); seen[m.Seq] {
				t.Fatalf("%s came twice", m.Topic)
			}
			seen[m.Seq] = true
		}
		publish(t, pub, "end", "")
		expect(t, sub, "end=")
	})
}

func TestASuccessorGetsTheValuesOfItsOwnPatterns(t *testing.T) {
	eitherEnd(t, []string{"tcp"}, func(t *testing.T, cfg pubsub.Config, url string) {
		pub := publisher(t, cfg, url)
		OK(t, pub.PublishTopics(Context(t), []string{"a1", "b1", "a2", "a3", "b2"}, nil))
		first := subscriber(t, with(cfg, "name", pubsub.Start{}), url, "a*")
		expect(t, first, "a1=", "a2=")
		OK(t, first.Close())
		expect(t, subscriber(t, with(cfg, "name", pubsub.Start{}), url, "*"), "a3=", "b2=")
	})
}

func TestForget(t *testing.T) {
	Both(t, []string{"tcp"}, func(t *testing.T, url string) {
		for _, cfg := range []pubsub.Config{config(t), stored(t)} {
			cfg.Retain = true
			pub := publisher(t, cfg, url)
			OK(t, pub.PublishTopics(Context(t), []string{"gone", "kept", "back", "end"}, nil))
			OK(t, pub.Forget(Context(t), "gone", "back", "unknown"))
			is(t, pub.Forget(Context(t), "kept", "a|b"), pubsub.ErrBadTopic)
			OK(t, errors.Join(pub.PublishTopics(Context(t), []string{"back", "end"}, []byte("2")), pub.Flush(Context(t))))
			same(t, until(t, subscriber(t, cfg, url)), []string{"kept=", "back=2"})
			OK(t, pub.Forget(Context(t), "kept"))
			if cfg.Store != "" { // a copy of a store in use is what a kill leaves
				killed := cfg
				killed.Store = t.TempDir() + "/copy"
				OK(t, os.CopyFS(killed.Store, os.DirFS(cfg.Store)))
				_, sub := linked(t, killed, URL(t, "mem"))
				same(t, until(t, sub), []string{"back=2"})
			}
			OK(t, pub.Close())
			is(t, pub.Forget(Context(t), "back"), pubsub.ErrClosed)
			url = URL(t, "tcp")
		}
		is(t, publisher(t, config(t), "").Forget(Context(t), "a"), errors.ErrUnsupported)
	})
}
