package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	pulse   int64 // counts signs of life from tracked peers
	absent  stall // of the peer for which a backlog waits

	flushing  int  // calls that want to hear of every write
	following int  // calls that want to hear when the floor rises
	declined  bool // the link can't take a message from its sender's memory
}

// A stall is how long a peer has had something to take and taken nothing.
type stall struct {
	mark  int64
	since time.Time // zero while it has nothing to take
	// A plain peer that has stalled for a while may be just as long at work on
	// what it took after that, unseen.
	busyUntil time.Time
}

const samplesPerStall = 10

// await waits for some place to move, on behalf of a caller that needs them
// all to reach target.
func (o *Outbox) await(ctx context.Context, target int64) error {
	if o.obstacle != nil && !o.watch.closing {
		return o.obstacle
	}
	o.demand(target)
	o.watch.waiters++
	defer func() { o.watch.waiters-- }()
	return o.moved.Wait(ctx, &o.mu)
}

func (o *Outbox) demand(target int64) {
	w := &o.watch
	w.asked, w.target = true, max(w.target, target)
	if w.timer == nil && o.cfg.Stall > 0 && o.store == nil {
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
	// A peer can pass the target without making room, and then freeze. So the waiters name theirs anew.
	o.moved.Broadcast()

	now := time.Now()
	cause := fmt.Errorf("%w: the peer took nothing for %v", ErrCutOff, o.cfg.Stall)
	// One that drains is still taking the backlog.
	drainer := func(p *Place) bool { return p.away() && p.driver != nil && p.taken < p.track.Received }
	if w.closing && w.absent.observe(o.floor, o.unclaimed(o.log.End.Seq) && !slices.ContainsFunc(o.present(), drainer), now) >= o.cfg.Stall {
		o.abandon(errNoPeer)
	}
	var frozen []*Place
	starved := false
	for p := range o.places {
		still, hungry := p.observe(now)
		if starved = starved || hungry; still >= o.cfg.Stall && p.holdsUp(w.target) {
			frozen = append(frozen, p)
		}
	}
	if starved || w.closing {
		o.cutOff(frozen, cause)
	}
}

// Pulse changes whenever a peer takes something or asks for more.
func (o *Outbox) Pulse() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	pulse := o.watch.pulse
	for p := range o.places {
		if p.guess != nil {
			mark, _ := p.guess.Progress()
			pulse += mark
		}
	}
	return pulse
}

// observe returns how long the peer has been frozen, and whether it has nothing
// to do and would like more.
func (p *Place) observe(now time.Time) (still time.Duration, hungry bool) {
	end := p.o.log.End.Seq
	if g := p.guess; g != nil {
		mark, undelivered := g.Progress()
		pending := undelivered > 0 || !p.written(end) || g.finishing
		if still = p.stall.observe(mark, pending, now); g.Coarse() {
			still /= 2
		}
		return still, !pending && now.After(p.stall.busyUntil)
	}
	t := p.track
	if p.driver == nil && t.silent && !p.o.watch.closing {
		// It has been silent for the stall time, and may be dialling again.
		return p.o.cfg.Stall - Grace(p.o.cfg.Stall) + now.Sub(t.since), false
	}
	pending := (p.driver != nil || t.silent) && (p.taken < end || p.o.ending && !t.sawEnd)
	if still = p.stall.observe(t.active, pending, now); t.Beats && !p.o.watch.closing && now.Sub(t.heardAt) > p.o.cfg.Stall/2 {
		still /= 2 // it may be the link that is frozen, which loses nothing
	}
	return still, !p.away() && t.hungry && t.Received == end && !t.ended
}

// holdsUp reports whether a caller that needs target is waiting for this peer.
func (p *Place) holdsUp(target int64) bool {
	switch o, t := p.o, p.track; {
	case t == nil:
		return p.guess.cut == nil && (!p.written(target) || p.guess.finishing)
	case o.watch.closing:
		return !p.delivered() || o.cfg.Backlog && o.floor < target
	case p.lifted() != nil || t.stopped:
		return false
	case p.driver == nil && o.watch.flushing == 0 && o.mayKeepMore():
		return false // its messages can still be kept
	case p.driver == nil && t.Name != "":
		return p.taken < target
	default:
		return t.Received < target
	}
}

func (s *stall) observe(mark int64, pending bool, now time.Time) time.Duration {
	if !s.since.IsZero() && (!pending || mark != s.mark) {
		if until := now.Add(2 * now.Sub(s.since)); until.After(s.busyUntil) {
			s.busyUntil = until
		}
		s.since = time.Time{}
	}
	if !pending {
		return 0
	} else if s.since.IsZero() {
		s.mark, s.since = mark, now
	}
	return now.Sub(s.since)
}

// cutOff gives peers up. It releases the lock while it tells of each.
func (o *Outbox) cutOff(places []*Place, cause error) {
	for _, p := range places {
		switch {
		case p.closed:
		case p.guess != nil:
			p.cutPlain(cause)
		case p.cutTracked(cause):
			tell := p.track.OnCutOff
			o.mu.Unlock()
			tell(cause)
			o.mu.Lock()
		}
	}
}

// cutTracked gives up what the peer has not been sent, and reports whether that
// was anything. Its link stays, so that it learns exactly what it has missed.
func (p *Place) cutTracked(cause error) bool {
	o, t := p.o, p.track
	end, before := o.log.End.Seq, o.loss.Messages
	again := t.frozen
	var lost Loss
	if t.frozen = true; o.watch.closing {
		p.leaveLog()
		seq := t.Received
		if o.unclaimed(end) && !o.cfg.Strict {
			seq = p.taken
		}
		p.owedTo, t.Received = p.shareEnd(), end // so that giveUp reports nothing itself
		lost = p.giveUp(seq)
		o.abandon(cause)
	} else {
		if p.driver == nil {
			p.moveBooks(min(p.at, t.Received))
			t.silent, t.since = false, time.Now().Add(-Grace(o.cfg.Stall))
			p.startTimer()
		}
		lost.Bytes = o.bytesIn(p.at, end)
		lost.Messages = p.lift(CutOff, end)
	}
	if o.moved.Broadcast(); lost.Messages > 0 {
		o.loss.add(lost.Messages, lost.Bytes, cause)
	}
	if o.loss.Messages > before && !again {
		o.totals.CutOff++
	}
	return o.loss.Messages > before
}
