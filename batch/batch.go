// Package batch gathers items into slices, by size or by age, and hands them
// to a function on a fixed number of workers.
//
// Every item that [Batcher.Add] accepts is either in a batch that succeeded or
// in the error that [Batcher.Close] returns.
package batch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/workers"
)

// ErrClosed comes from Add once Close has begun.
var ErrClosed = errors.New("batch: the batcher is closed")

// Error has every batch that did not succeed, each with its items.
type Error[T any] = workers.Error[[]T]

// Config says when a batch is ready. Its zero value works.
type Config struct {
	// Size is the most items in a batch. The default is 1,000.
	Size int
	// Wait is how long a batch's oldest item waits for more. The default is 100 ms.
	Wait time.Duration
	// Workers is how many batches are handled at once. The default, 1, keeps
	// them in order.
	Workers int
}

// A Batcher is safe for concurrent use. It holds at most Workers+3 batches.
type Batcher[T any] struct {
	cfg   Config
	pool  *workers.Pool[[]T]
	timer *time.Timer // runs while items is not empty
	ready await.Bell
	done  chan struct{}
	err   error // the outcome, once done is closed

	mu      sync.Mutex // guards all below
	items   []T
	lastLen int
	closed  bool
	taken   await.Signal
}

// New starts a batcher. Each batch belongs to handle, which may keep it.
//
// After an error or a panic in handle, the batcher accepts no more items. Once
// ctx ends it starts no more batches.
func New[T any](ctx context.Context, cfg Config, handle func(context.Context, []T) error) *Batcher[T] {
	if cfg.Size <= 0 {
		cfg.Size = 1000
	}
	if cfg.Wait <= 0 {
		cfg.Wait = 100 * time.Millisecond
	}
	b := &Batcher[T]{
		cfg:   cfg,
		pool:  workers.New(ctx, workers.Config[[]T]{Workers: max(cfg.Workers, 1), Queue: 1}, handle),
		timer: time.NewTimer(cfg.Wait),
		ready: await.NewBell(),
		done:  make(chan struct{}),
	}
	b.timer.Stop()
	go b.dispatch()
	return b
}

// Add adds an item, and waits while the workers are behind. An error means that
// the item was not accepted: ctx ended, the batcher is closed, or a batch failed.
func (b *Batcher[T]) Add(ctx context.Context, item T) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		if b.closed {
			return ErrClosed
		}
		if err := b.pool.Err(); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if len(b.items) < b.cfg.Size {
			break
		}
		_ = b.taken.Wait(ctx, &b.mu) // the loop looks at ctx
	}
	if len(b.items) == 0 {
		b.items = make([]T, 0, b.lastLen) // the last batch is the best guess at this one
		b.timer.Reset(b.cfg.Wait)
	}
	if b.items = append(b.items, item); len(b.items) == b.cfg.Size {
		b.ready.Ring()
	}
	return nil
}

func (b *Batcher[T]) dispatch() {
	defer close(b.done)
	var refused []workers.Failure[[]T]
	for closed := false; !closed; {
		due := false
		select {
		case <-b.ready:
		case <-b.timer.C:
			due = true
		}
		var items []T
		b.mu.Lock()
		if closed = b.closed; closed || due || len(b.items) == b.cfg.Size {
			items, b.items, b.lastLen = b.items, nil, len(b.items)
			b.timer.Stop()
			b.taken.Broadcast()
		}
		b.mu.Unlock()
		if len(items) > 0 {
			if err := b.pool.Submit(context.Background(), items); err != nil {
				refused = append(refused, workers.Failure[[]T]{Item: items, Err: err})
			}
		}
	}
	if failed, ok := errors.AsType[*Error[T]](b.pool.Close()); ok {
		refused = append(failed.Failures, refused...)
	}
	if len(refused) > 0 {
		b.err = &Error[T]{Failures: refused}
	}
}

// Close hands over the last partial batch and waits for all of them. Its error
// is nil or an [*Error].
func (b *Batcher[T]) Close() error {
	b.mu.Lock()
	b.closed = true
	b.taken.Broadcast()
	b.mu.Unlock()
	b.ready.Ring()
	<-b.done
	return b.err
}
