package outbox

import (
	"context"
	"math"
	"slices"
	"sort"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/store"
)

// nextBreak returns the break that follows the nth.
func (o *Outbox) nextBreak(n int64) (seq, next int64) {
	if i := sort.Search(len(o.breaks), func(i int) bool { return o.breaks[i].N > n }); i < len(o.breaks) {
		return o.breaks[i].After, o.breaks[i].N
	}
	return math.MaxInt64, 0
}

// breaksBefore counts the breaks that don't concern a new place at seq. One
// right there does if its peer is coming back, or nobody has taken it.
func (o *Outbox) breaksBefore(seq int64, returning bool) (n int64) {
	for _, b := range o.breaks {
		if b.After < seq || b.After == seq && !returning && (!o.cfg.Backlog || b.N <= o.breaksTaken) {
			n = b.N
		}
	}
	return n
}

// breaksUpTo returns the last of the first n breaks that lies before the message after seq.
func (o *Outbox) breaksUpTo(n, seq int64) (last int64) {
	for _, b := range o.breaks {
		if b.N <= n && b.After <= seq {
			last = b.N
		}
	}
	return last
}

// Break puts a gap after what was appended so far, and delivers that. A tracked
// peer is told. A plain link is aborted, and its place returned. A backlog waits
// for its peer first, so that a plain one learns what follows. With a store, each
// peer comes to the gap in its own time, and the caller syncs.
func (o *Outbox) Break(ctx context.Context) (aborted []*Place, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	target, oldest := o.log.End.Seq, o.oldest()
	if !o.breaking || o.breaks[len(o.breaks)-1].After != target { // or else a cancelled call has made it
		o.breakCount++
		o.breaks = slices.DeleteFunc(o.breaks, func(b store.Break) bool { return b.After == target || b.After < oldest })
		o.breaks = append(o.breaks, store.Break{After: target, N: o.breakCount})
		o.ringAll()
	}
	if o.breaking = o.store == nil; !o.breaking {
		o.store.Urge()
		return nil, nil
	}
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
