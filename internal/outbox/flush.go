package outbox

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/await"
)

// Flush waits until every message appended so far is written or given up.
func (o *Outbox) Flush(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watch.flushing++
	defer func() { o.watch.flushing-- }()
	target := o.log.End.Seq
	for {
		// A peer that leaves can hand its messages back, so the wait for a
		// peer and the wait for the writes alternate.
		for o.unclaimed(target) {
			if err := o.await(ctx, target); err != nil {
				return err
			}
		}
		for _, p := range o.present() {
			for !p.gone && p.settled < target {
				if err := o.await(ctx, target); err != nil {
					return err
				}
			}
		}
		if !o.unclaimed(target) {
			o.flushed = max(o.flushed, target)
			return nil
		}
	}
}

func (o *Outbox) present() []*Place { return slices.Collect(maps.Keys(o.places)) }

// Drain is the first half of closing: a Flush that gives up on whoever takes
// nothing for the stall time, even a lone peer or one that never came.
func (o *Outbox) Drain(ctx context.Context) {
	o.mu.Lock()
	o.watch.closing = true
	o.mu.Unlock()
	_ = o.Flush(ctx) // Finish accounts for whatever is left
}

// Finish is the second half: it ends each link cleanly and waits for the end
// to arrive. When ctx ends first, it breaks the links instead. No peer may
// join once it has been called.
func (o *Outbox) Finish(ctx context.Context) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for p := range o.places {
		if p.ending = ctx.Err() == nil; p.ending {
			p.rouse()
		}
	}
	for len(o.places) > 0 {
		if o.await(ctx, o.log.End.Seq) != nil {
			o.cutOff(o.present(), context.Cause(ctx))
			ctx = context.Background()
		}
	}
	o.abandon()
	o.watch.stop()
}

var errNoPeer = errors.New("no peer was connected to take them")

// Abandon gives up the backlog for a peer that has not come.
func (o *Outbox) Abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.abandon()
}

func (o *Outbox) abandon() {
	if n := o.unclaimedCounts(); n.Waiting > 0 {
		o.loss.add(n.Waiting, n.WaitingBytes, errNoPeer)
		o.totals.add(Counts{Accepted: n.Accepted, Lost: n.Waiting})
		o.raiseFloor(o.log.End.Seq)
	}
	o.moved.Broadcast()
}

// Break delivers what was appended so far and then aborts every link. A backlog
// waits for its peer first, so that it learns what follows.
func (o *Outbox) Break(ctx context.Context) (places []*Place, err error) {
	o.mu.Lock()
	target := o.log.End.Seq
	o.mu.Unlock()
	// An abort destroys what is still in the kernel's queue.
	err = await.Poll(ctx, func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.demand(target + 1)
		places = o.present()
		return !o.unclaimed(target) && !slices.ContainsFunc(places, func(p *Place) bool {
			_, undelivered := p.driver.Progress()
			return p.settled < target || undelivered > 0 && p.first < target
		})
	})
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, p := range places {
		p.abort()
	}
	return places, nil
}
