// Package enginetest checks that a [pubsub.Engine] behaves like the built-in
// ones. Call [Run] from a test of your own, and [RunDurable] if the engine stores its stream.
package enginetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/pubsub"
)

// Run runs the suite. It calls setup once for each subtest, one at a time, and
// expects a Config and a URL at which no other publisher or subscriber is.
func Run(t *testing.T, setup func(t *testing.T) (cfg pubsub.Config, url string)) {
	run(t, setup, []test{
		{"BurstArrivesInOrder", burst},
		{"PayloadsAreUntouched", payloads},
		{"Patterns", patterns},
		{"SubscribeWhileRunning", resubscribe},
		{"SubscriberMayStartFirst", subscriberFirst},
		{"ConcurrentPublishersKeepTheirOrder", concurrent},
		{"CloseDelivers", closeDelivers},
		{"CancelledCallsConsumeNothing", cancelled},
		{"BadInputIsRefused", badInput},
		{"CloseEndsEveryCall", closed},
	})
}

type test struct {
	name string
	run  func(*rig)
}

func run(t *testing.T, setup func(t *testing.T) (pubsub.Config, string), tests []test) {
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			r := &rig{T: t, ctx: ctx}
			r.cfg, r.url = setup(t)
			test.run(r)
		})
	}
}

type rig struct {
	*testing.T
	ctx context.Context
	cfg pubsub.Config
	url string
	pub *pubsub.Publisher
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) is(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got the error %v, want %v", err, want)
	}
}

func (r *rig) subscriber(patterns ...string) *pubsub.Subscriber {
	r.Helper()
	sub, err := r.cfg.NewSubscriber(r.ctx, r.url, patterns...)
	r.ok(err)
	r.Cleanup(func() { _ = sub.Close() })
	return sub
}

// publisher starts the publisher, and waits for its subscribers.
func (r *rig) publisher(subscribers int) {
	r.Helper()
	var err error
	r.pub, err = r.cfg.NewPublisher(r.ctx, r.url)
	r.ok(err)
	pub := r.pub
	r.Cleanup(func() { _ = pub.Close() })
	r.ok(r.pub.WaitSubscribers(r.ctx, subscribers))
}

func (r *rig) publish(topic, payload string) {
	r.Helper()
	r.ok(r.pub.Publish(r.ctx, topic, []byte(payload)))
}

func (r *rig) expect(sub *pubsub.Subscriber, topic, payload string) {
	r.Helper()
	m, err := sub.Recv(r.ctx)
	r.ok(err)
	if m.Topic != topic || string(m.Payload) != payload || m.Peer == nil {
		r.Fatalf("got %q %.60q from %v, want %q %.60q", m.Topic, m.Payload, m.Peer, topic, payload)
	}
}

// background runs f beside the test.
func (r *rig) background(f func() error) {
	var running sync.WaitGroup
	r.Cleanup(running.Wait)
	running.Go(func() {
		if err := f(); err != nil {
			r.Error(err)
		}
	})
}

func (r *rig) publishNumbers(topic string, count int) {
	r.background(func() (err error) {
		for i := 0; i < count && err == nil; i++ {
			err = r.pub.Publish(r.ctx, topic, fmt.Append(nil, i))
		}
		return err
	})
}

func burst(r *rig) {
	const count = 30_000
	subs := []*pubsub.Subscriber{r.subscriber(), r.subscriber("n")}
	r.publisher(len(subs))
	r.publishNumbers("n", count)
	for i := range count {
		for _, sub := range subs {
			r.expect(sub, "n", fmt.Sprint(i))
		}
	}
	r.ok(r.pub.Flush(r.ctx))
	if s := r.pub.Stats(); s.Sent < count || s.Sent != s.Accepted {
		r.Fatalf("the publisher's books are %+v", s.Traffic)
	}
}

func payloads(r *rig) {
	sub := r.subscriber()
	r.publisher(1)
	every := make([]byte, 256)
	for i := range every {
		every[i] = byte(i)
	}
	for _, topic := range []string{"t", "", "späce \r\n\x00\xff"} {
		for _, payload := range []string{"", "|", "a|b", "\r\n", string(every), string(bytes.Repeat(every, 5000))} {
			r.publish(topic, payload)
			r.expect(sub, topic, payload)
		}
	}
}

func patterns(r *rig) {
	topics := []string{"a", "ab", "abc", "b", "a?", "a[b]", `a\`, `a\b`, "a*", "", "m.x.S", "m.x.y.S", "m/x.S", "m..S"}
	cases := []struct{ patterns, want []string }{
		{[]string{"a"}, []string{"a"}},
		{[]string{"ab*"}, []string{"ab", "abc", ""}}, // the last by its payload
		{[]string{"*"}, topics},
		{[]string{"ab", "ab*", "abc", "abc*", "b", "b"}, []string{"ab", "abc", "b", ""}},
		{[]string{"a?*"}, []string{"a?"}},
		{[]string{"a[b]*"}, []string{"a[b]"}},
		{[]string{`a\*`}, []string{`a\`, `a\b`}},
		{[]string{""}, []string{""}},
		{[]string{"m.*.S"}, []string{"m.x.S", "m..S"}},
		{[]string{"*/*.S", "m.*.y*"}, []string{"m.x.y.S", "m/x.S"}},
		{[]string{"a*c", "a*]"}, []string{"abc", "a[b]"}},
	}
	var subs []*pubsub.Subscriber
	for _, c := range cases {
		subs = append(subs, r.subscriber(append(c.patterns, "end")...))
	}
	r.publisher(len(subs))
	r.ok(r.pub.PublishTopics(r.ctx, append(topics, "end"), []byte("abx")))
	for i, c := range cases {
		for _, topic := range append(c.want, "end") {
			r.expect(subs[i], topic, "abx")
		}
	}
}

func resubscribe(r *rig) {
	sub := r.subscriber("end")
	r.publisher(1)
	round := func(want ...string) {
		r.Helper()
		r.ok(r.pub.PublishTopics(r.ctx, []string{"a", "ab", "b", "end"}, nil))
		for _, topic := range append(want, "end") {
			r.expect(sub, topic, "")
		}
	}
	round()
	r.ok(sub.Subscribe(r.ctx, "ab", "b"))
	round("ab", "b")
	r.ok(sub.Subscribe(r.ctx, "a*"))
	round("a", "ab", "b")
	r.ok(sub.Unsubscribe(r.ctx, "ab", "b", "never subscribed"))
	round("a", "ab")
	r.ok(sub.Unsubscribe(r.ctx, "a*"))
	round()
	// These three are one pattern to an engine.
	r.ok(sub.Subscribe(r.ctx, "a*", "a*b", "a*c"))
	r.ok(sub.Unsubscribe(r.ctx, "a*", "a*c"))
	round("ab")
	r.ok(sub.Unsubscribe(r.ctx, "a*b"))
	round()

	// A topic that stays covered arrives once, whatever else comes and goes.
	const count = 3000
	r.ok(sub.Subscribe(r.ctx, "num*"))
	r.publishNumbers("number", count)
	for i := range count {
		if change := []func(context.Context, ...string) error{sub.Subscribe, sub.Unsubscribe}[i/100%2]; i%100 == 0 {
			r.ok(change(r.ctx, "number", "n*"))
		}
		r.expect(sub, "number", fmt.Sprint(i))
	}
	round()
}

func subscriberFirst(r *rig) {
	sub := r.subscriber()
	short, cancel := context.WithTimeout(r.ctx, 30*time.Millisecond)
	defer cancel()
	r.is(sub.WaitPublishers(short, 1), context.DeadlineExceeded)
	r.publisher(1)
	r.ok(sub.WaitPublishers(r.ctx, 1))
	short, cancel = context.WithTimeout(r.ctx, 30*time.Millisecond)
	defer cancel()
	r.is(r.pub.WaitSubscribers(short, 2), context.DeadlineExceeded)
	r.publish("t", "a lone message goes without a flush")
	r.expect(sub, "t", "a lone message goes without a flush")
}

func concurrent(r *rig) {
	const goroutines, count = 8, 1000
	sub := r.subscriber()
	r.publisher(1)
	for g := range goroutines {
		r.publishNumbers(fmt.Sprint(g), count)
	}
	next := map[string]int{}
	for range goroutines * count {
		m, err := sub.Recv(r.ctx)
		r.ok(err)
		if string(m.Payload) != fmt.Sprint(next[m.Topic]) {
			r.Fatalf("goroutine %s: got %s, want %d", m.Topic, m.Payload, next[m.Topic])
		}
		next[m.Topic]++
	}
}

func closeDelivers(r *rig) {
	sub := r.subscriber()
	r.publisher(1)
	for i := range 1000 {
		r.publish("t", fmt.Sprint(i))
	}
	r.ok(r.pub.Close())
	for i := range 1000 {
		r.expect(sub, "t", fmt.Sprint(i))
	}
}

func cancelled(r *rig) {
	sub := r.subscriber()
	r.publisher(1)
	ended, cancel := context.WithTimeout(r.ctx, 10*time.Millisecond)
	defer cancel()
	_, err := sub.Recv(ended)
	r.is(err, context.DeadlineExceeded)
	r.is(r.pub.Publish(ended, "t", []byte("refused")), context.DeadlineExceeded)
	for i := range 4 {
		r.publish("t", fmt.Sprint(i))
	}
	r.expect(sub, "t", "0")
	_, err = sub.Recv(ended)
	r.is(err, context.DeadlineExceeded)
	for m, err := range sub.Messages(r.ctx) {
		if r.ok(err); string(m.Payload) != "1" {
			r.Fatalf("Messages yielded %q, want 1", m.Payload)
		}
		break
	}
	enough := errors.New("enough")
	r.is(sub.Scan(r.ctx, func(_, payload []byte) error {
		if string(payload) != "2" {
			return fmt.Errorf("got %q from Scan, want 2", payload)
		}
		return enough
	}), enough)
	r.expect(sub, "t", "3")
}

func badInput(r *rig) {
	r.cfg.MaxSize = 100
	sub := r.subscriber()
	r.publisher(1)
	r.is(r.pub.Publish(r.ctx, "a|b", nil), pubsub.ErrBadTopic)
	r.is(r.pub.Publish(r.ctx, "t", make([]byte, 99)), pubsub.ErrTooLarge)
	r.is(r.pub.PublishTopics(r.ctx, []string{"fine", "a|b"}, nil), pubsub.ErrBadTopic)
	r.is(sub.Subscribe(r.ctx, "a|b"), pubsub.ErrBadTopic)
	largest := string(make([]byte, 98))
	r.publish("t", largest)
	r.expect(sub, "t", largest)
}

func closed(r *rig) {
	sub := r.subscriber()
	r.publisher(1)
	blocked := []func() error{
		func() error { _, err := sub.Recv(r.ctx); return err },
		func() error { return sub.WaitPublishers(r.ctx, 2) },
		func() error { return r.pub.WaitSubscribers(r.ctx, 2) },
	}
	results := make(chan error)
	for _, call := range blocked {
		go func() { results <- call() }()
	}
	r.ok(sub.Close())
	r.ok(r.pub.Close())
	for range blocked {
		r.is(<-results, pubsub.ErrClosed)
	}
	r.is(r.pub.Publish(r.ctx, "t", nil), pubsub.ErrClosed)
	r.is(r.pub.Flush(r.ctx), pubsub.ErrClosed)
	r.is(sub.Subscribe(r.ctx, "t"), pubsub.ErrClosed)
	r.ok(r.pub.Close())
}
