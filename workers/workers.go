// Package workers runs items on a fixed number of goroutines behind a bounded
// queue, so that memory stays flat however fast items come.
//
// Every item that [Pool.Submit] accepts either runs to success or is in the
// error that [Pool.Close] returns.
package workers

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"runtime"
	"runtime/debug"
	"sync"
)

// ErrClosed comes from Submit once Close has begun.
var ErrClosed = errors.New("workers: the pool is closed")

// Config shapes a pool. Its zero value works.
type Config[T any] struct {
	// Workers is how many items run at once. The default is GOMAXPROCS.
	Workers int
	// Queue is how many accepted items may wait. The default is 64 a worker.
	Queue int
	// Key, if set, makes items with the same key run one at a time, in the order
	// of their submission. Each worker then has its own share of the queue.
	Key func(T) string
}

// A Pool is safe for concurrent use.
type Pool[T any] struct {
	ctx    context.Context
	work   func(context.Context, T) error
	key    func(T) string
	seed   maphash.Seed
	queues []chan T

	accepting context.Context // its cause is what Submit returns
	refuse    context.CancelCauseFunc
	gate      sync.RWMutex // Submit holds it while it sends, so that Close can close the queues
	closeOnce sync.Once
	running   sync.WaitGroup

	mu       sync.Mutex // guards failures
	failures []Failure[T]
}

// New starts a pool that calls work for each item.
//
// After an error or a panic in work, the pool accepts no more items, but still
// runs those it has. Once ctx ends it starts no more, and reports them as failed.
func New[T any](ctx context.Context, cfg Config[T], work func(context.Context, T) error) *Pool[T] {
	if cfg.Workers <= 0 {
		cfg.Workers = runtime.GOMAXPROCS(0)
	}
	if cfg.Queue <= 0 {
		cfg.Queue = 64 * cfg.Workers
	}
	p := &Pool[T]{ctx: ctx, work: work, key: cfg.Key, seed: maphash.MakeSeed(), queues: make([]chan T, 1)}
	p.accepting, p.refuse = context.WithCancelCause(ctx)
	if cfg.Key != nil {
		p.queues = make([]chan T, cfg.Workers)
	}
	for i := range p.queues {
		p.queues[i] = make(chan T, cfg.Queue/len(p.queues))
	}
	for i := range cfg.Workers {
		p.start(p.queues[i%len(p.queues)])
	}
	return p
}

// Submit queues an item, and waits while the queue is full. An error means that
// the item was not accepted: ctx ended, the pool is closed, or an item failed.
func (p *Pool[T]) Submit(ctx context.Context, item T) error {
	queue := p.queues[0]
	if p.key != nil {
		queue = p.queues[maphash.String(p.seed, p.key(item))%uint64(len(p.queues))]
	}
	p.gate.RLock()
	defer p.gate.RUnlock()
	if err := p.Err(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case queue <- item: // much cheaper than the full select
		return nil
	default:
	}
	select {
	case queue <- item:
		return nil
	case <-p.accepting.Done():
		return p.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Err returns why the pool accepts no more items, or nil while it does.
func (p *Pool[T]) Err() error {
	if p.accepting.Err() == nil {
		return nil
	}
	return context.Cause(p.accepting)
}

// Close waits for every accepted item. Its error is nil or an [*Error].
func (p *Pool[T]) Close() error {
	p.closeOnce.Do(func() {
		p.refuse(ErrClosed)
		p.gate.Lock()
		defer p.gate.Unlock()
		for _, queue := range p.queues {
			close(queue)
		}
	})
	p.running.Wait()
	if len(p.failures) == 0 {
		return nil
	}
	return &Error[T]{p.failures}
}

// start runs a worker. One that panics, or calls runtime.Goexit, is replaced.
func (p *Pool[T]) start(queue <-chan T) {
	p.running.Go(func() {
		var item T
		drained := false
		defer func() {
			if value := recover(); !drained {
				p.fail(item, &PanicError{Value: value, Stack: debug.Stack()})
				p.start(queue)
			}
		}()
		for item = range queue {
			err := p.ctx.Err()
			if err == nil {
				err = p.work(p.ctx, item)
			}
			if err != nil {
				p.fail(item, err)
			}
		}
		drained = true
	})
}

func (p *Pool[T]) fail(item T, err error) {
	p.refuse(err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failures = append(p.failures, Failure[T]{item, err})
}

// A Failure is an item that failed or never ran.
type Failure[T any] struct {
	Item T
	Err  error
}

// Error has every accepted item that did not succeed.
type Error[T any] struct{ Failures []Failure[T] }

func (e *Error[T]) Error() string {
	return fmt.Sprintf("%d failed, the first with: %v", len(e.Failures), e.Failures[0].Err)
}

// Unwrap returns each failure's error.
func (e *Error[T]) Unwrap() []error {
	errs := make([]error, len(e.Failures))
	for i, f := range e.Failures {
		errs[i] = f.Err
	}
	return errs
}

// A PanicError is a panic in the work function. Value is nil after runtime.Goexit.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v\n\n%s", e.Value, e.Stack) }
