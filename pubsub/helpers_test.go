package pubsub_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/dns"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func TestMain(m *testing.M) {
	Overlap(Lighter(12))
	net.DefaultResolver = names.Resolver()
	goleak.VerifyTestMain(m)
}

// names are all that these tests can look up, besides the system's own.
var names dns.Server

var everywhere = append(slices.Clone(All), "mem")

// showsBreaks reports whether the test's link can. A plain one on inproc can't.
func showsBreaks(t *testing.T, url string) bool {
	return !IsPlain(t) || !strings.HasPrefix(url, "inproc")
}

func config(t *testing.T) pubsub.Config { return pubsub.Config{Link: LinkFor(t)} }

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

// gapOf takes a gap, which must be of so many messages.
func gapOf(t *testing.T, sub *pubsub.Subscriber, missed int64) error {
	t.Helper()
	err := nextError(t, sub)
	if gap, ok := errors.AsType[*pubsub.GapError](err); !ok || gap.Missed != missed {
		t.Fatalf("got %v, want a gap of %d", err, missed)
	}
	return err
}

// untilEnd returns the numbers of the remaining messages, which must ascend, and
// how many the gaps among them have told of.
func untilEnd(t *testing.T, sub *pubsub.Subscriber) (numbers []int, missed int64) {
	t.Helper()
	for m, err := range sub.Messages(Context(t)) {
		if gap, ok := errors.AsType[*pubsub.GapError](err); ok {
			missed += gap.Missed
			continue
		}
		n, damaged := Number(m.Payload)
		if OK(t, errors.Join(err, damaged)); len(numbers) > 0 && n <= numbers[len(numbers)-1] {
			t.Fatalf("message %d came after %d", n, numbers[len(numbers)-1])
		}
		numbers = append(numbers, n)
	}
	return numbers, missed
}
