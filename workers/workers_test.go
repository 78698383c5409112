package workers_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/workers"
)

func TestWorkersAndQueueAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int32
		release := make(chan struct{})
		p := workers.New(t.Context(), workers.Config[int]{Workers: 3, Queue: 5}, func(context.Context, int) error {
			running.Add(1)
			<-release
			return nil
		})
		accepted := 0
		for p.Submit(Within(t, time.Second), accepted) == nil {
			accepted++
		}
		if accepted != 8 || running.Load() != 3 {
			t.Errorf("%d accepted, %d running", accepted, running.Load())
		}
		blocked := make(chan error)
		go func() { blocked <- p.Submit(t.Context(), 0) }()
		synctest.Wait()
		closed := Go(t, p.Close)
		if err := <-blocked; !errors.Is(err, workers.ErrClosed) {
			t.Errorf("Submit during Close: %v", err)
		}
		close(release)
		if closed(); running.Load() != 8 {
			t.Errorf("%d ran", running.Load())
		}
	})
}

func TestAKeyKeepsOrder(t *testing.T) {
	var seen [7][]int // unguarded: the race detector checks that a key runs alone
	p := workers.New(t.Context(), workers.Config[int]{Workers: 4, Key: func(n int) string { return fmt.Sprint(n % 7) }}, func(_ context.Context, n int) error {
		seen[n%7] = append(seen[n%7], n)
		return nil
	})
	for n := range 7000 {
		OK(t, p.Submit(t.Context(), n))
	}
	OK(t, p.Close())
	for key, items := range seen {
		if len(items) != 1000 || !slices.IsSorted(items) {
			t.Errorf("key %d: %v", key, items)
		}
	}
}

func TestEveryAcceptedItemIsAccountedFor(t *testing.T) {
	boom := errors.New("boom")
	for want, trouble := range map[string]func(cancel func()) error{
		"boom":             func(func()) error { return boom },
		"panic: boom":      func(func()) error { panic(boom) },
		"panic: <nil>":     func(func()) error { runtime.Goexit(); return nil },
		"context canceled": func(cancel func()) error { cancel(); return context.Canceled },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		var outcomes sync.Map
		p := workers.New(ctx, workers.Config[int]{Workers: 1}, func(_ context.Context, n int) error {
			if n == 500 {
				return trouble(cancel)
			}
			outcomes.Store(n, "ran")
			return nil
		})
		accepted, refusal := -1, error(nil)
		for refusal == nil {
			accepted++
			refusal = p.Submit(t.Context(), accepted)
		}
		failed, ok := errors.AsType[*workers.Error[int]](p.Close())
		if cancel(); !ok || failed.Failures[0].Item != 500 {
			t.Fatalf("%s: Close returned %v", want, failed)
		}
		Mentions(t, refusal, want)
		Mentions(t, failed, want)
		for _, f := range failed.Failures {
			if _, twice := outcomes.LoadOrStore(f.Item, "failed"); twice {
				t.Errorf("%s: item %d ran and failed", want, f.Item)
			}
		}
		for n := range accepted + 1 {
			if _, known := outcomes.Load(n); known != (n < accepted) {
				t.Errorf("%s: item %d of %d: accounted for: %v", want, n, accepted, known)
			}
		}
	}
}

func TestSubmitRacesClose(t *testing.T) {
	for range 300 {
		var accepted, ran atomic.Int64
		p := workers.New(t.Context(), workers.Config[int]{Queue: 1}, func(context.Context, int) error { ran.Add(1); return nil })
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() {
				for p.Submit(t.Context(), 0) == nil {
					accepted.Add(1)
				}
			})
		}
		runtime.Gosched()
		OK(t, errors.Join(p.Close(), p.Close()))
		if all.Wait(); accepted.Load() != ran.Load() {
			t.Fatalf("%d accepted, %d ran", accepted.Load(), ran.Load())
		}
	}
}
