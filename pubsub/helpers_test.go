package pubsub_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"go.uber.org/goleak"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	everywhere = append(slices.Clone(All), "mem")
	// inproc can't show a break.
	breakable = append(slices.Clone(Wired), "mem")
)

func config() pubsub.Config { return pubsub.Config{Link: Link()} }

func publisher(t *testing.T, cfg pubsub.Config, url string) *pubsub.Publisher {
	t.Helper()
	pub, err := cfg.NewPublisher(Context(t), url)
	OK(t, err)
	t.Cleanup(func() { _ = pub.Shutdown(t.Context()) }) // the context has ended, so it doesn't wait
	return pub
}

func subscriber(t *testing.T, cfg pubsub.Config, url string, patterns ...string) *pubsub.Subscriber {
	t.Helper()
	sub, err := cfg.NewSubscriber(Context(t), url, patterns...)
	OK(t, err)
	t.Cleanup(func() { _ = sub.Close() })
	return sub
}

// linked returns a publisher and one subscriber that it has counted.
func linked(t *testing.T, cfg pubsub.Config, url string) (*pubsub.Publisher, *pubsub.Subscriber) {
	t.Helper()
	pub := publisher(t, cfg, url)
	sub := subscriber(t, cfg, pub.Addr())
	OK(t, pub.WaitSubscribers(Context(t), 1))
	return pub, sub
}

func sized(size int) func(int) int { return func(int) int { return size } }

// send publishes the numbered messages from first up to, not including, end.
func send(t *testing.T, pub *pubsub.Publisher, first, end int, size func(int) int) error {
	ctx := Context(t)
	for n := first; n < end; n++ {
		if err := pub.Publish(ctx, "n", Payload(n, size(n))); err != nil {
			return fmt.Errorf("publish %d: %w", n, err)
		}
	}
	return nil
}

// receive is send's counterpart.
func receive(t *testing.T, sub *pubsub.Subscriber, first, end int, size func(int) int) error {
	ctx := Context(t)
	for n := first; n < end; n++ {
		m, err := sub.Recv(ctx)
		if err == nil {
			err = Is(m.Payload, n, size(n))
		}
		if err != nil {
			return fmt.Errorf("receive %d: %w", n, err)
		}
	}
	return nil
}

func publish(t *testing.T, pub *pubsub.Publisher, topic, payload string) {
	t.Helper()
	OK(t, pub.Publish(Context(t), topic, []byte(payload)))
}

// expect takes messages written as topic=payload.
func expect(t *testing.T, sub *pubsub.Subscriber, want ...string) {
	t.Helper()
	for _, w := range want {
		m, err := sub.Recv(Context(t))
		if got := m.Topic + "=" + string(m.Payload); err != nil || got != w {
			t.Fatalf("got %.80q, %v; want %.80q", got, err, w)
		}
	}
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func nextError(t *testing.T, sub *pubsub.Subscriber) error {
	_, err := sub.Recv(Context(t))
	return err
}

func balanced(t *testing.T, s pubsub.Stats) {
	t.Helper()
	if s.Accepted != s.Sent+s.Waiting+s.Dropped+s.Lost {
		t.Errorf("the books don't balance: %+v", s)
	}
	for _, p := range s.Peers {
		if p.Accepted != p.Sent+p.Waiting+p.Dropped+p.Lost {
			t.Errorf("a peer's books don't balance: %+v", p)
		}
	}
}
