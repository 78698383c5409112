package exchange

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mangrove-sp/mangrove/internal/socket"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

// server runs one call at a time, until the test ends. All inproc listeners share one
// sync.Cond in mangos, so a test that has one in fake time must not run in parallel.
func server(t *testing.T, handler Handler) *Answerer {
	a, err := NewAnswerer(Context(t), Config{Link: Link(), URL: URL(t, "inproc"), Listen: true, Workers: 1}, socket.Rep)
	OK(t, err)
	t.Cleanup(func() { _ = a.Shutdown(t.Context()) }) // the context has ended, so it doesn't wait
	OK(t, a.adopt(t.Context(), handler))
	return a
}

// client has a window at each server, and calls the first one first.
func client(t *testing.T, servers ...*Answerer) *Client {
	c, err := NewClient(Context(t), Config{Link: Link()})
	OK(t, err)
	t.Cleanup(func() { _ = c.Close() })
	for i, a := range servers {
		OK(t, errors.Join(c.Dial(Context(t), a.Addr()), c.WaitPeers(Context(t), i+1)))
		synctest.Wait()
	}
	return c
}

// A call that has been to every server stays at the last, however busy that is.
func TestACallWaitsForARunnerThatIsHeldUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		idle := server(t, func(_ context.Context, call Task) ([]byte, error) { return call.Payload, nil })
		busy := server(t, func(ctx context.Context, _ Task) ([]byte, error) { <-ctx.Done(); return nil, ctx.Err() })
		other := client(t, busy)
		Go(t, func() error { _, _ = other.Call(t.Context(), nil); return nil })
		c := client(t, idle, busy)

		// This is what staff does, but with a goroutine that is slow to start.
		idle.mu.Lock()
		idle.seeking = true
		idle.mu.Unlock()
		time.AfterFunc(time.Second, func() { idle.work(new(run)) })

		start := time.Now()
		if reply, err := c.Call(Context(t), []byte("hello")); err != nil || string(reply) != "hello" {
			t.Errorf("got %q, %v", reply, err)
		} else if took := time.Since(start); took < time.Second {
			t.Errorf("the call took %v, so it has not waited for that runner", took)
		}
	})
}
