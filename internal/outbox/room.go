package outbox

import (
	"context"
	"math"
	"slices"
)

// This file decides when a sender may append, and makes room for it.

// awaitRoom returns once size more bytes may be appended.
func (o *Outbox) awaitRoom(ctx context.Context, size int, large bool) error {
	for o.refusal == nil && (o.held || !o.log.Fits(size)) {
		target := o.log.HeadEnd()
		switch lag, limit := o.log.Lag(), o.limit(); {
		case o.held:
		case lag >= limit && o.sweep():
			continue
		case lag >= limit && o.cfg.Drop:
			o.dropSlowest()
			continue
		case lag >= limit:
			target = o.log.LagEnd()
		case o.unclaimed(o.log.End.Seq) && o.log.Pinned(&o.backlog) >= limit:
		case o.mayKeepMore():
			return nil
		case o.forget():
			continue
		default:
			o.ask(target)
		}
		if err := o.await(ctx, target); err != nil {
			return err
		} else if large {
			o.letDrain(ctx)
		}
	}
	return o.refusal
}

// AwaitRoom waits until Force would report room.
func (o *Outbox) AwaitRoom() {
	o.mu.Lock()
	defer o.unlock()
	_ = o.awaitRoom(context.Background(), math.MaxInt, false) // after a refusal, Force takes anything
}

// mayKeepMore reports whether what is kept for sending again is within its bound.
func (o *Outbox) mayKeepMore() bool { return o.log.Size()-o.log.Lag() < int64(max(o.cfg.Resume, 1)) }

// slowest returns the places on the oldest segment that is still read.
func (o *Outbox) slowest() []*Place {
	last := o.log.LagEnd()
	return slices.DeleteFunc(o.present(), func(p *Place) bool { return p.own != nil || o.log.ReadsUpTo(&p.cursor) != last })
}

func (o *Outbox) dropSlowest() {
	for _, p := range o.slowest() {
		p.lift(Lagged, o.log.End.Seq)
		p.rouse()
		o.trouble |= Dropped
	}
}

// Hold makes Append wait, or lets it go on.
func (o *Outbox) Hold(on bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.held, o.quick = on, 0
	o.moved.Broadcast()
}

// Obstruct makes calls fail with cause where they would wait, but for closing. nil takes that back.
func (o *Outbox) Obstruct(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.obstacle = cause
	o.moved.Broadcast()
}

// Refuse makes Append fail with cause from now on, unless it fails already.
func (o *Outbox) Refuse(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.refusal == nil {
		o.refusal, o.quick = cause, 0
		o.moved.Broadcast()
	}
}
