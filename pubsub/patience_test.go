package pubsub_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// work takes a flood, with a pause after each message for as long as slow lasts.
func work(ctx, slow context.Context, sub *pubsub.Subscriber, pause time.Duration) error {
	n := 0
	for m, err := range sub.Messages(ctx) {
		if err == nil {
			err = Is(m.Payload, n, floodSize)
		}
		if n++; err != nil || n == flood {
			return err
		} else if slow.Err() == nil {
			time.Sleep(pause)
		}
	}
	return fmt.Errorf("the stream ended after %d", n)
}

func flooded(ctx context.Context, pub *pubsub.Publisher) (err error) {
	for n := 0; n < flood && err == nil; n++ {
		err = pub.Publish(ctx, "n", Payload(n, floodSize))
	}
	return errors.Join(err, pub.Close())
}

func TestSlowIsNotFrozen(t *testing.T) {
	t.Parallel()
	for _, pauses := range [][]time.Duration{{0, 10 * time.Millisecond}, {10 * time.Millisecond, 10 * time.Millisecond}, {0, 4 * time.Second}} {
		t.Run(fmt.Sprint(pauses), func(t *testing.T) {
			inBubble(t, func(t *testing.T, url string) {
				pub, ctx := publisher(t, config(t), url), Within(t, 24*time.Hour)
				for _, pause := range pauses {
					sub := subscriber(t, config(t), url)
					defer Go(t, func() error { return work(ctx, ctx, sub, pause) })()
				}
				OK(t, flooded(ctx, pub))
			})
		})
	}
}

func TestACollectorThatIsSlowForEachPublisherIsNotFrozen(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		const publishers = 4
		slow, ctx := subscriber(t, config(t), url), Within(t, 24*time.Hour)
		fast := subscriber(t, config(t), url)
		go fast.Scan(ctx, func(_, _ []byte) error { return nil }) //nolint:errcheck // it ends with the test
		for range publishers {
			pub := publisher(t, config(t), url)
			defer Go(t, func() error { return flooded(ctx, pub) })()
		}
		next := map[*pubsub.Peer]int{}
		for n := range publishers * flood {
			m, err := slow.Recv(ctx)
			OK(t, errors.Join(err, Is(m.Payload, next[m.Peer], floodSize)))
			if next[m.Peer]++; n < 300 { // a turn of one publisher then lasts half a minute
				time.Sleep(time.Second)
			}
		}
	})
}

// A plain link shows progress only in large steps, which come at different
// times for each subscriber.
func TestEquallySlowSubscribersDoNotCutEachOtherOff(t *testing.T) {
	Both(t, []string{"tcp", "ipc"}, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.StallTimeout = time.Second
		// They speed up at one moment. One that did so first would be a faster subscriber, which may cut the other off.
		pub, slow := publisher(t, cfg, url), Within(t, 7*time.Second)
		for range 2 {
			sub := subscriber(t, config(t), url)
			defer Go(t, func() error { return work(Context(t), slow, sub, 8*time.Millisecond) })()
		}
		OK(t, errors.Join(pub.WaitSubscribers(Context(t), 2), flooded(Context(t), pub)))
	})
}

func TestUnwantedTopicsStallNobody(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.StallTimeout = time.Hour // so that a stall fails the test
		pub, healthy := linked(t, cfg, url)
		busy := subscriber(t, config(t), url, "alert")
		OK(t, pub.WaitSubscribers(Context(t), 2))
		publish(t, pub, "alert", "0")
		expect(t, busy, "alert=0")
		expect(t, healthy, "alert=0")
		for round := 1; round <= 3; round++ { // while busy is at work on the first
			sent := Go(t, func() error { return send(t, pub, 0, flood, sized(floodSize)) })
			OK(t, receive(t, healthy, 0, flood, sized(floodSize)))
			sent()
			publish(t, pub, "alert", fmt.Sprint(round))
			expect(t, healthy, fmt.Sprint("alert=", round))
		}
		expect(t, busy, "alert=1", "alert=2", "alert=3")
	})
}

func TestADropInWithNoSubscriptionBlocksNobody(t *testing.T) {
	Both(t, []string{"tcp", "ipc", "inproc"}, func(t *testing.T, url string) {
		pub := publisher(t, config(t), url)
		sub, err := pubsub.Config{PlainSP: IsPlain(t)}.NewSubSocket()
		OK(t, errors.Join(err, sub.Dial(url)))
		defer sub.Close()
		OK(t, errors.Join(pub.WaitSubscribers(Context(t), 1), flooded(Context(t), pub)))
	})
}
