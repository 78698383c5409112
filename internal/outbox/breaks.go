package outbox

import (
	"context"
	"math"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/await"
)

// A streamBreak is a gap of the sender's own, the nth, after message seq.
type streamBreak struct{ seq, n int64 }

// nextBreak returns the break that follows the nth.
func (o *Outbox) nextBreak(n int64) (seq, next int64) {
	for _, b := range o.breaks {
		if b.n > n {
			return b.seq, b.n
		}
	}
	return math.MaxInt64, 0
}

// breaksBefore counts the breaks that don't concern a new place at seq. One
// right there does if its peer is coming back, or nobody has taken it.
func (o *Outbox) breaksBefore(seq int64, returning bool) (n int64) {
	for _, b := range o.breaks {
		if b.seq < seq || !returning && (!o.cfg.Backlog || b.n <= o.breaksTaken) {
			n = b.n
		}
	}
	return n
}

// Break puts a gap after what was appended so far, and delivers that. A tracked
// peer is told. A plain link is aborted, and its place returned. A backlog waits
// for its peer first, so that a plain one learns what follows.
func (o *Outbox) Break(ctx context.Context) (aborted []*Place, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	target := o.log.End.Seq
	if !o.breaking || o.breaks[len(o.breaks)-1].seq != target { // or else a cancelled call has made it
		o.breakCount++
		o.breaks = slices.DeleteFunc(o.breaks, func(b streamBreak) bool { return b.seq == target || b.seq < o.log.Start() })
		o.breaks = append(o.breaks, streamBreak{target, o.breakCount})
		o.ringAll()
	}
	o.breaking = true
	if err := o.flush(ctx, target); err != nil {
		return nil, err
	}
	o.breaking = false
	aborted = slices.DeleteFunc(o.present(), func(p *Place) bool { return p.guess == nil })
	o.mu.Unlock()
	// An abort destroys what is still in the kernel's queue.
	err = await.Poll(ctx, func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.demand(target + 1)
		return !slices.ContainsFunc(aborted, func(p *Place) bool {
			_, undelivered := p.guess.Progress()
			return !p.closed && undelivered > 0 && p.first < target
		})
	})
	if o.mu.Lock(); err != nil {
		return nil, err
	}
	for _, p := range aborted {
		o.breaksTaken = o.breakCount
		p.abort()
	}
	return aborted, nil
}
