package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrStalled is why a peer that takes nothing is given up.
var ErrStalled = errors.New("cut off")

// The watchdog samples the peers' progress, but only while somebody waits for
// them, so an idle log uses no CPU. Its memory outlasts one wait: a series of
// short timeouts finds a frozen peer as well as a single long one.
type watchdog struct {
	timer   *time.Timer // nil while nobody waits
	waiters int
	asked   bool  // somebody waited since the last sample
	target  int64 // the message that waiters need every peer to reach
	closing bool
}

// A stall is how long a peer has had data to take and taken none.
type stall struct {
	mark  int64
	since time.Time // zero while it has nothing to take
}

const samplesPerStall = 10

// await waits for some cursor to move, on behalf of a caller that needs them
// all to reach target.
func (l *Log) await(ctx context.Context, target int64) error {
	l.demand(target)
	l.watch.waiters++
	defer func() { l.watch.waiters-- }()
	return l.moved.Wait(ctx, &l.mu)
}

func (l *Log) demand(target int64) {
	w := &l.watch
	w.asked, w.target = true, max(w.target, target)
	if w.timer == nil && l.cfg.Stall > 0 {
		w.timer = time.AfterFunc(l.cfg.Stall/samplesPerStall, l.sample)
	}
}

func (w *watchdog) stop() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (l *Log) sample() {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &l.watch
	if w.timer == nil || w.waiters == 0 && !w.asked {
		w.stop()
		return
	}
	w.asked = false
	w.timer.Reset(l.cfg.Stall / samplesPerStall)

	now := time.Now()
	if w.closing && l.held != nil && l.held.stall.observe(0, true, now) >= l.cfg.Stall {
		l.abandon()
	}
	var frozen []*Cursor
	keepingUp := false
	for c := range l.cursors {
		mark, undelivered := c.sink.Progress()
		pending := undelivered > 0 || c.settled < l.end.messages || c.finishing
		switch still := c.stall.observe(mark, pending, now); {
		case c.stopped:
		case still < l.cfg.Stall/2:
			keepingUp = true
		case still >= l.cfg.Stall && (c.settled < w.target || c.finishing):
			frozen = append(frozen, c)
		}
	}
	if keepingUp || w.closing {
		l.cutOff(frozen, fmt.Errorf("%w: the peer took nothing for %v", ErrStalled, l.cfg.Stall))
	}
}

func (s *stall) observe(mark int64, pending bool, now time.Time) time.Duration {
	switch {
	case !pending:
		*s = stall{}
		return 0
	case s.since.IsZero() || mark != s.mark:
		*s = stall{mark, now}
	}
	return now.Sub(s.since)
}

// cutOff gives peers up. It releases the lock while it breaks their links.
func (l *Log) cutOff(cursors []*Cursor, cause error) {
	for _, c := range cursors {
		if _, undelivered := c.sink.Progress(); c.finishing && c.settled == l.end.messages && undelivered == 0 {
			// The peer has every message, and is merely slow to say goodbye.
			c.stop(nil)
			l.unlocked(func() { _ = c.sink.Close() })
		} else if !c.stopped {
			c.stop(cause)
			c.cut = true
			l.totals.CutOff++
			l.unlocked(c.sink.Abort)
		}
	}
}

func (l *Log) unlocked(f func()) {
	l.mu.Unlock()
	defer l.mu.Lock()
	f()
}
