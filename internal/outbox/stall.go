package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrCutOff is why a peer that takes nothing is given up.
var ErrCutOff = errors.New("cut off")

// The watchdog samples the peers' progress, but only while somebody waits for
// them, so an idle log uses no CPU. Its memory outlasts one wait: a series of
// short timeouts finds a frozen peer as well as a single long one.
type watchdog struct {
	timer   *time.Timer // nil while nobody waits
	waiters int
	asked   bool  // somebody waited since the last sample
	target  int64 // the message that waiters need every peer to reach
	closing bool
	absent  stall // of the peer for which a backlog waits

	flushing int  // calls that want to hear of every write
	declined bool // the link can't take a message from its sender's memory
}

// A stall is how long a peer has had data to take and taken none.
type stall struct {
	mark  int64
	since time.Time // zero while it has nothing to take
}

const samplesPerStall = 10

// await waits for some place to move, on behalf of a caller that needs them
// all to reach target.
func (o *Outbox) await(ctx context.Context, target int64) error {
	o.demand(target)
	o.watch.waiters++
	defer func() { o.watch.waiters-- }()
	return o.moved.Wait(ctx, &o.mu)
}

func (o *Outbox) demand(target int64) {
	w := &o.watch
	w.asked, w.target = true, max(w.target, target)
	if w.timer == nil && o.cfg.Stall > 0 {
		w.timer = time.AfterFunc(o.cfg.Stall/samplesPerStall, o.sample)
	}
}

func (w *watchdog) stop() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (o *Outbox) sample() {
	o.mu.Lock()
	defer o.mu.Unlock()
	w := &o.watch
	if w.timer == nil || w.waiters == 0 && !w.asked {
		w.stop()
		return
	}
	w.asked = false
	w.timer.Reset(o.cfg.Stall / samplesPerStall)

	now := time.Now()
	if w.closing && w.absent.observe(0, o.unclaimed(o.log.End.Seq), now) >= o.cfg.Stall {
		o.abandon()
	}
	var frozen []*Place
	keepingUp := false
	for p := range o.places {
		mark, undelivered := p.driver.Progress()
		pending := undelivered > 0 || p.settled < o.log.End.Seq || p.ending
		switch still := p.stall.observe(mark, pending, now); {
		case p.cut != nil:
		case still < o.cfg.Stall/2:
			keepingUp = true
		case still >= o.cfg.Stall && (p.settled < w.target || p.ending):
			frozen = append(frozen, p)
		}
	}
	if keepingUp || w.closing {
		o.cutOff(frozen, fmt.Errorf("%w: the peer took nothing for %v", ErrCutOff, o.cfg.Stall))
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

// cutOff gives peers up. One that has every message is no loss.
func (o *Outbox) cutOff(places []*Place, cause error) {
	for _, p := range places {
		if _, undelivered := p.driver.Progress(); p.cut == nil && !p.gone && (!p.ending || p.settled < o.log.End.Seq || undelivered > 0) {
			p.cut = cause
			o.totals.CutOff++
		}
		p.abort()
	}
}
