package outbox

import (
	"context"
	"errors"
	"maps"
	"slices"
)

// awaitAll waits until each peer is done, and enough of any backlog is claimed.
// A peer that leaves can hand its messages back, so the two waits alternate.
func (o *Outbox) awaitAll(ctx context.Context, target int64, claimed func() bool, done func(*Place) bool) error {
	o.watch.flushing++
	defer func() { o.watch.flushing-- }()
	for {
		for _, p := range o.present() {
			for !p.closed && !done(p) {
				if err := o.await(ctx, target); err != nil {
					return err
				}
			}
		}
		if claimed() || o.finished {
			return nil
		} else if err := o.await(ctx, target); err != nil {
			return err
		}
	}
}

func (o *Outbox) present() []*Place { return slices.Collect(maps.Keys(o.places)) }

// written reports whether the peer's messages up to target have left, or never will.
func (p *Place) written(target int64) bool {
	return p.settled >= target || p.sel.routed && p.o.router.at.Seq >= target && p.settled >= p.sel.lastPick() && p.flight.Step == Wait || p.away() || p.track != nil && p.lifted() != nil
}

// Flush waits until every message appended so far is written or given up.
func (o *Outbox) Flush(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.flush(ctx, o.log.End.Seq)
}

func (o *Outbox) flush(ctx context.Context, target int64) error {
	o.release()
	err := o.awaitAll(ctx, target, func() bool {
		return !o.unclaimed(target) && (!o.cfg.Backlog || !slices.ContainsFunc(o.present(), func(p *Place) bool { return !p.written(target) }))
	}, func(p *Place) bool { return p.written(target) })
	if err == nil {
		o.flushed = max(o.flushed, target)
	}
	return err
}

// Deliver waits until the peers have received every message appended so far, or
// never will. Plain links have ended cleanly by then.
func (o *Outbox) Deliver(ctx context.Context, places []*Place) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	last := o.log.End.Seq
	o.ask(last)
	going := make(map[*Place]bool, len(places))
	for _, p := range places {
		if going[p] = true; p.guess != nil {
			p.guess.finishing, p.guess.last = true, last
			p.rouse()
		}
	}
	return o.awaitAll(ctx, last, func() bool { return true }, func(p *Place) bool {
		return !going[p] || p.track != nil && (p.track.Received >= last || p.away() || p.lifted() != nil)
	})
}

// WaitTaken waits until every message appended so far is taken or given up.
func (o *Outbox) WaitTaken(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	target := o.log.End.Seq
	o.ask(target)
	done := func(p *Place) bool {
		switch s := p.lifted(); {
		case p.track == nil:
			return p.written(target)
		case p.taken >= target, s != nil && s.why == CutOff, p.driver == nil && p.track.silent && p.taken >= p.owedTo:
			return true
		case p.driver != nil || o.cfg.Strict || !p.overdue():
			return false
		}
		if orphans := o.passOver(p); orphans > 0 { // its place stays, in case it does come
			o.untaken.add(orphans, 0, ErrPeerLeft)
		}
		return true
	}
	return o.awaitAll(ctx, target, func() bool {
		return !o.cfg.Backlog || o.floor >= target && !slices.ContainsFunc(o.present(), func(p *Place) bool { return !done(p) })
	}, done)
}

// Taken waits until some peer has taken a message after seq, and returns how
// far each message has been taken by somebody. A store counts as such a peer.
func (o *Outbox) Taken(ctx context.Context, seq int64) (int64, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watch.following++
	defer func() { o.watch.following-- }()
	for o.safe() <= seq {
		if err := o.moved.Wait(ctx, &o.mu); err != nil {
			return o.safe(), err
		}
	}
	return o.safe(), nil
}

// safe is the floor without what is still being written to a plain peer, which may be an engine.
func (o *Outbox) safe() int64 {
	if o.store != nil {
		return o.log.End.Seq
	}
	seq := o.floor
	for p := range o.places {
		if p.guess != nil && p.flight.count > 0 {
			seq = min(seq, p.at-p.flight.count)
		}
	}
	return seq
}

// Ask makes tracked peers say at once when they have taken all so far.
func (o *Outbox) Ask() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ask(o.log.End.Seq)
}

// ask makes tracked peers say at once when they have come to seq.
func (o *Outbox) ask(seq int64) {
	if seq > o.asked {
		o.asked = seq
		o.ringAll()
	}
}

func (o *Outbox) ringAll() {
	o.release()
	o.wakeSleepers()
	for p := range o.places {
		p.bell.Ring()
	}
}

// End makes Append fail with cause, and tells each tracked peer so once it has
// been sent the rest, and whether a successor will continue the stream.
func (o *Outbox) End(cause error, continued bool) {
	o.Refuse(cause)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ending, o.continued = true, o.continued || continued
	o.ringAll()
}

// delivered reports whether closing has no more to wait for from this peer.
func (p *Place) delivered() bool {
	end, t := p.o.log.End.Seq, p.track
	switch {
	case t == nil:
		return p.written(end)
	case !p.away():
		return t.sawEnd
	case p.o.store != nil && t.left:
		return true
	case t.Name != "" && t.offered && p.taken < end: // its successor is owed them
	case t.sawEnd, t.stopped && p.driver != nil, t.left && t.Received >= end:
		return true
	}
	return p.overdue() || t.silent && t.Received >= min(end, p.owedTo)
}

// Drain is the first half of closing, after End. It waits until each peer has
// received everything and a backlog is taken, but gives up on whoever takes
// nothing for the stall time, even a lone peer or one that never came.
func (o *Outbox) Drain(ctx context.Context) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watch.closing = true
	end := o.log.End.Seq
	_ = o.awaitAll(ctx, end, func() bool { // Finish accounts for whatever is left
		all := true
		for p := range o.places {
			if all = all && p.delivered(); p.track != nil && p.track.Local && !p.away() && o.store == nil {
				o.raiseFloor(p.track.Received) // the two can't die apart
			}
		}
		return all && (!o.cfg.Backlog || o.floor >= end || o.store != nil && !slices.ContainsFunc(o.present(), (*Place).reads))
	}, (*Place).delivered)
}

// Finish is the second half. It closes the books of tracked peers, ends each
// plain link cleanly and waits for the end to arrive. When ctx ends first, it
// breaks the links instead. No peer may join once it has been called.
func (o *Outbox) Finish(ctx context.Context) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, p := range o.present() {
		switch {
		case p.closed:
		case p.track == nil:
			p.guess.finishing, p.guess.last = ctx.Err() == nil, o.log.End.Seq
			p.rouse()
		case o.store != nil: // its last receipt comes with its goodbye
		case p.track.offered, p.driver == nil && (p.track.left || !p.track.sawEnd):
			p.giveUp(p.taken)
		case ctx.Err() != nil && !p.away():
			p.cutTracked(context.Cause(ctx))
		default:
			p.giveUp(p.track.Received)
		}
	}
	plain := func() []*Place { return slices.DeleteFunc(o.present(), func(p *Place) bool { return p.track != nil }) }
	for _, p := range plain() {
		for !p.closed {
			if o.await(ctx, o.log.End.Seq) != nil {
				o.cutOff(plain(), context.Cause(ctx))
				ctx = context.Background()
			}
		}
	}
	o.abandon(errNoPeer)
	o.watch.stop()
	o.finished = true
	o.moved.Broadcast()
}

var errNoPeer = errors.New("no peer was connected to take them")

// Abandon gives up the backlog of a peer that will not come.
func (o *Outbox) Abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.abandon(errNoPeer)
}

func (o *Outbox) abandon(cause error) {
	end := o.log.End.Seq
	if !o.unclaimed(end) || o.store != nil {
		return
	}
	for _, p := range o.present() {
		if p.away() {
			p.giveUp(p.taken)
		}
	}
	if o.floor < end {
		o.loss.add(end-o.floor, o.bytesIn(o.floor, end), cause)
		o.totals.Lost += end - o.floor
		o.raiseFloor(end)
	}
	o.moved.Broadcast()
}

// Last is the number of the newest message.
func (o *Outbox) Last() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.log.End.Seq
}
