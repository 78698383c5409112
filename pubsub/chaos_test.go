package pubsub_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func TestThroughAFaultyProxy(t *testing.T) {
	Both(t, []string{"tcp", "tls+tcp", "ws", "wss"}, func(t *testing.T, url string) {
		for _, reverse := range []bool{false, true} {
			cfg := config(t)
			cfg.Reverse, cfg.Backlog = reverse, true
			pubURL, subURL := url, NewProxy(t, url, 15).URL
			if reverse {
				url = URL(t, url[:strings.Index(url, ":")])
				subURL, pubURL = url, NewProxy(t, url, 15).URL
			}
			pub, sub := publisher(t, cfg, pubURL), subscriber(t, cfg, subURL)
			ctx, stop := context.WithCancel(Context(t))
			sending := Go(t, func() error {
				for n := 0; pub.Publish(ctx, "n", Payload(n, MixedSize(n))) == nil; n++ {
					continue
				}
				return nil
			})

			// Only a plain link may have holes, each after a gap, and the last link must carry a long clean run.
			next, afterGap, clean := 0, false, 0
			for m, err := range sub.Messages(ctx) {
				if errors.Is(err, pubsub.ErrGap) && IsPlain(t) {
					afterGap, clean = true, 0
					continue
				}
				n, damaged := Number(m.Payload)
				OK(t, errors.Join(err, damaged, Is(m.Payload, n, MixedSize(n))))
				if n < next || n > next && !afterGap && (next > 0 || !IsPlain(t)) {
					t.Fatalf("reverse %v: got message %d, want %d", reverse, n, next)
				}
				if next, afterGap, clean = n+1, false, clean+1; clean == 2000 {
					break
				}
			}
			stop()
			sending()
			if balanced(t, pub.Stats()); sub.Stats().Left < 8 {
				t.Errorf("the proxy did too little: %+v", sub.Stats())
			}
		}
	})
}
