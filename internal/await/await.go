// Package await has the ways in which Mangrove waits.
package await

import (
	"context"
	"sync"
	"time"
)

// A Signal is a condition variable whose wait can be cancelled. Both methods
// are called with the lock that guards the condition. The zero value is ready.
type Signal struct{ ch chan struct{} }

// Wait releases mu until Broadcast is called or ctx ends.
func (s *Signal) Wait(ctx context.Context, mu *sync.Mutex) error {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	ch := s.ch
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-ch:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Broadcast wakes every waiter.
func (s *Signal) Broadcast() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// Poll calls done at growing intervals until it reports true or ctx ends. It
// is for conditions that raise no event, such as a kernel queue running empty.
func Poll(ctx context.Context, done func() bool) error {
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if err := Pause(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

// A Bell wakes one goroutine. Rings that it has not yet heard count as one.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never waits.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Pause waits for d, or until ctx ends.
func Pause(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// LastWord is how long an end that is in a hurry gives a goodbye or a last report. Only a stuck
// peer or handler uses it up, and a busy machine can hold a goroutine up for a good part of it.
const LastWord = 500 * time.Millisecond

// AnswerWithin is how long an answer is worth polling for: being woken by the kernel, at
// either end, costs a good part of it.
const AnswerWithin = 50 * time.Microsecond

// A Hunch decides whether to poll before a sleep: ever more rarely while that doesn't
// pay. It is for one goroutine at a time. The zero value is ready.
type Hunch struct{ rest, backOff int } // chances to pass before the next poll, and the next such count

// Follow may call poll, which reports whether it has paid.
func (h *Hunch) Follow(poll func() bool) {
	if h.rest > 0 {
		h.rest--
	} else if poll() {
		h.backOff /= 2
	} else {
		h.rest, h.backOff = h.backOff, min(2*h.backOff+1, 1024)
	}
}
