package socket

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mangrove-sp/mangrove/internal/store"
	"github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/transport"
)

func TestAStoreIsNotDialledAgainAfterAGoodbye(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, url := testkit.Context(t), testkit.URL(t, "mem")
		var links atomic.Int64
		counted := make(chan struct{})
		pub, err := New(Config{Link: testkit.Link(), Protocol: Pub, Store: store.Config{Dir: t.TempDir()}, Permit: func(*transport.Peer) []string {
			if links.Add(1) > 1 {
				<-counted // mem:// links again without a pause, so fake time would never pass
			}
			return []string{"*"}
		}})
		testkit.OK(t, err)
		defer pub.Shutdown(ctx) //nolint:errcheck // it has sent nothing
		sub, err := New(Config{Link: testkit.Link(), Protocol: Sub})
		testkit.OK(t, err)
		defer sub.Shutdown(ctx) //nolint:errcheck // it has nothing to lose
		defer close(counted)
		testkit.OK(t, errors.Join(pub.Open(ctx, url, Listen), sub.Open(ctx, url, Dial), sub.WaitPeers(ctx, 1)))
		synctest.Wait()

		// This is close as far as the goodbye, and then held up before it stops the diallers.
		sub.mu.Lock()
		sub.closing, sub.over = true, true
		sub.mu.Unlock()
		sub.settle(ctx)
		if time.Sleep(2 * maxRedial); links.Load() != 1 {
			t.Errorf("the store has had %d links, want 1", links.Load())
		}
	})
}
