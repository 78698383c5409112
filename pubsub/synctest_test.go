package pubsub_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// The manual tells users to test their own code this way.
func TestMemoryWorksInFakeTime(t *testing.T) {
	for _, cfg := range []pubsub.Config{{}, {Retain: true, FilterAtSource: true}, permitting(pubsub.Config{PlainSP: true}, "n", "b")} {
		synctest.Test(t, func(t *testing.T) {
			ctx, url := t.Context(), URL(t, "mem")
			pub, sub := publisher(t, cfg, url), subscriber(t, cfg, "", "n")
			OK(t, errors.Join(sub.Dial(ctx, url), pub.WaitSubscribers(ctx, 1), sub.Subscribe(ctx, "b")))
			OK(t, errors.Join(send(t, pub, 0, 1000, sized(8)), receive(t, sub, 0, 1000, sized(8))))
			_, err := sub.Recv(Within(t, time.Hour))
			is(t, err, context.DeadlineExceeded)

			var got atomic.Bool
			go func() { got.Store(nextError(t, sub) == nil) }()
			publish(t, pub, "b", "")
			if synctest.Wait(); !got.Load() {
				t.Error("the message has not come, and no time has passed")
			}
			OK(t, errors.Join(sub.Remove(ctx, url), pub.Close(), sub.Close()))
		})
	}
}
