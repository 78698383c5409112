package batch_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mangrove-sp/mangrove/batch"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

func TestSizeAgeAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		start := time.Now()
		b := batch.New(t.Context(), batch.Config{Size: 3, Wait: 10 * time.Second}, func(_ context.Context, items []int) error {
			got = append(got, fmt.Sprint(items, time.Since(start)))
			return nil
		})
		for n, second := range []time.Duration{0, 1, 2, 8, 17, 30} {
			time.Sleep(second*time.Second - time.Since(start))
			OK(t, b.Add(t.Context(), n))
		}
		OK(t, b.Close())
		if want := []string{"[0 1 2] 2s", "[3 4] 18s", "[5] 30s"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		if err := b.Add(t.Context(), 0); !errors.Is(err, batch.ErrClosed) {
			t.Errorf("Add after Close: %v", err)
		}
	})
}

func TestBackPressureAndWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started, release := make(chan int, 99), make(chan struct{})
		b := batch.New(t.Context(), batch.Config{Size: 10, Workers: 2}, func(_ context.Context, items []int) error {
			started <- len(items)
			<-release
			return nil
		})
		accepted := 0
		for b.Add(Within(t, time.Hour), accepted) == nil {
			accepted++
		}
		if accepted != 50 || len(started) != 2 {
			t.Errorf("%d items accepted, %d batches started", accepted, len(started))
		}
		close(release)
		if OK(t, b.Close()); len(started) != 5 {
			t.Errorf("%d batches ran", len(started))
		}
	})
}

func TestFailedBatchesComeBackWithTheirItems(t *testing.T) {
	full := errors.New("the disk is full")
	var mu sync.Mutex
	var done, accepted []int
	b := batch.New(t.Context(), batch.Config{Size: 7, Workers: 3}, func(_ context.Context, items []int) error {
		if slices.Contains(items, 1000) {
			return full
		}
		mu.Lock()
		defer mu.Unlock()
		done = append(done, items...)
		return nil
	})
	var refusal error
	for n := 0; refusal == nil; n++ {
		if refusal = b.Add(t.Context(), n); refusal == nil {
			accepted = append(accepted, n)
		}
	}
	failed, ok := errors.AsType[*batch.Error[int]](b.Close())
	if !ok || !errors.Is(refusal, full) || !errors.Is(failed, full) || !slices.Contains(failed.Failures[0].Item, 1000) {
		t.Fatalf("Add: %v; Close: %v", refusal, failed)
	}
	for _, f := range failed.Failures {
		done = append(done, f.Item...)
	}
	if slices.Sort(done); !slices.Equal(done, accepted) {
		t.Errorf("%d items were accepted, and %d accounted for", len(accepted), len(done))
	}
}
