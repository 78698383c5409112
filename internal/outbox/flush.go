package outbox

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/await"
)

// Flush waits until every message appended so far is written or given up.
func (l *Log) Flush(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flushing++
	defer func() { l.flushing-- }()
	target := l.end.messages
	for {
		// A peer that leaves can hand its messages back, so the wait for a
		// peer and the wait for the writes alternate.
		for l.held != nil && l.held.at.messages < target {
			if err := l.await(ctx, target); err != nil {
				return err
			}
		}
		for _, c := range l.present() {
			for !c.gone && c.settled < target {
				if err := l.await(ctx, target); err != nil {
					return err
				}
			}
		}
		if l.held == nil || l.held.at.messages >= target {
			l.flushed = max(l.flushed, target)
			return nil
		}
	}
}

func (l *Log) present() []*Cursor { return slices.Collect(maps.Keys(l.cursors)) }

// Drain is the first half of closing: a Flush that gives up on whoever takes
// nothing for the stall time, even a lone peer or one that never came.
func (l *Log) Drain(ctx context.Context) {
	l.mu.Lock()
	l.watch.closing = true
	l.mu.Unlock()
	_ = l.Flush(ctx) // Finish accounts for whatever is left
}

// Finish is the second half: it ends each link cleanly and waits for the end
// to arrive. When ctx ends first, it breaks the links instead. No peer may be
// attached once it has been called.
func (l *Log) Finish(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.cursors {
		if c.finishing = ctx.Err() == nil; c.finishing {
			c.rouse()
		}
	}
	for len(l.cursors) > 0 {
		if l.await(ctx, l.end.messages) != nil {
			l.cutOff(l.present(), context.Cause(ctx))
			ctx = context.Background()
		}
	}
	l.abandon()
	l.watch.stop()
}

var errNoPeer = errors.New("no peer was connected to take them")

// Abandon gives up what is held for a peer that has not come.
func (l *Log) Abandon() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.abandon()
}

func (l *Log) abandon() {
	if l.held == nil || l.held.at == l.end {
		return
	}
	n := l.held.countsUpTo(l.end)
	l.loss.add(n.Waiting, n.WaitingBytes, errNoPeer)
	l.totals.add(Counts{Accepted: n.Accepted, Lost: n.Waiting})
	l.held.moveTo(nil)
	l.hold(l.tail, l.end)
	l.trim()
	l.moved.Broadcast()
}

// Break delivers what was appended so far and then aborts every link. Messages
// that are held wait for their peer first, so that it learns what follows them.
func (l *Log) Break(ctx context.Context) (cursors []*Cursor, err error) {
	l.mu.Lock()
	target := l.end.messages
	l.mu.Unlock()
	// An abort destroys what is still in the kernel's queue.
	err = await.Poll(ctx, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.demand(target + 1)
		cursors = l.present()
		return (l.held == nil || l.held.at.messages >= target) && !slices.ContainsFunc(cursors, func(c *Cursor) bool {
			_, undelivered := c.sink.Progress()
			return c.settled < target || undelivered > 0 && c.first < target
		})
	})
	if err != nil {
		return nil, err
	}
	for _, c := range cursors {
		c.sink.Abort()
		c.Stop(nil)
	}
	return cursors, nil
}
