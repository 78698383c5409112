// Package outbox is the sending side of a socket: one log that all peers
// share, a place in it for each peer, and the policies that bound it. It does
// no I/O; a driver for each link takes runs from its place.
package outbox

import (
	"context"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/segment"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Config sets an outbox's bounds and policies.
type Config struct {
	Limit   int           // bytes that may wait before Append does
	Stall   time.Duration // how long a peer that is waited for may take nothing
	Backlog bool          // with no peer, keep messages for the next one
	Drop    bool          // make lagging peers skip, so that Append never waits
	Retain  int           // bytes of last values to replay; 0 for none
	// Strict makes it a loss when a peer leaves without all that was meant for it.
	Strict bool
	// Notify, if set, hears of trouble. It is called without the lock.
	Notify func(Trouble)
}

// Trouble is a set of things that went wrong without failing a call.
type Trouble uint8

// The kinds of trouble.
const (
	Discarded Trouble = 1 << iota // the first message that nobody was connected for
	Dropped                       // a lagging peer began to skip
	Evicted                       // the first retained value that had to go
)

// An Outbox is safe for concurrent use.
type Outbox struct {
	mu       sync.Mutex // guards all below, and the places
	quick    int        // the largest frame for the short path; 0 shuts it
	log      segment.Log
	sleepers []*Place // those whose drivers have sent everything

	cfg      Config
	places   map[*Place]struct{}
	floor    int64       // some peer has taken each message up to this one
	backlog  segment.Pin // at floor
	retained *retained
	refusal  error        // why Append fails, once it does
	moved    await.Signal // a place advanced or left, or the outbox was shut
	flushed  int64        // the last message that a Flush has covered
	watch    watchdog
	trouble  Trouble // to be told at the next unlock
	loss     Loss
	totals   Totals // without the present places
}

// New returns an empty outbox.
func New(cfg Config) *Outbox {
	o := &Outbox{cfg: cfg, log: segment.New(cfg.Limit / 2), places: map[*Place]struct{}{}}
	if cfg.Retain > 0 {
		o.retained = newRetained(cfg.Retain)
	}
	o.raiseFloor(0)
	return o
}

// Append copies one message into the log, waiting for room if need be.
func (o *Outbox) Append(ctx context.Context, p wire.Prefix, payload []byte) error {
	size := wire.Head + p.Len() + len(payload)
	o.mu.Lock()
	if size > o.quick || !o.log.Fits(size) {
		o.mu.Unlock()
		return o.AppendAll(ctx, []wire.Prefix{p}, payload)
	}
	wire.Put(o.log.Add(size), p, payload)
	if len(o.sleepers) > 0 {
		o.wake()
	}
	o.mu.Unlock()
	return nil
}

// AppendAll appends the payload once for each prefix: all of them, or none.
func (o *Outbox) AppendAll(ctx context.Context, prefixes []wire.Prefix, payload []byte) error {
	total := 0
	for _, p := range prefixes {
		total += wire.Head + p.Len() + len(payload)
	}
	o.mu.Lock()
	defer o.unlock()
	large := len(prefixes) == 1 && total >= bypassFrom
	if err := o.awaitRoom(ctx, total, large); err != nil {
		return err
	}
	if large && o.bypass(prefixes[0], payload) {
		return nil
	}
	for _, p := range prefixes {
		o.put(p, payload)
	}
	if o.wanted() && o.retained == nil {
		o.quick = bypassFrom - 1
	}
	if len(o.sleepers) > 0 {
		o.wake()
	}
	return nil
}

func (o *Outbox) put(p wire.Prefix, payload []byte) {
	if size := wire.Head + p.Len() + len(payload); o.wanted() {
		if !o.log.Fits(size) {
			o.log.Grow(size)
		}
		wire.Put(o.log.Add(size), p, payload)
	} else if o.log.Pass(); o.retained == nil {
		o.count(&o.totals.Discarded, 1, Discarded)
	} else {
		o.totals.Discarded++ // its value is kept, so there is nothing to warn of
	}
	if o.retained != nil {
		o.count(&o.totals.Evicted, o.retained.record(p, payload, o.log.End.Seq), Evicted)
	}
}

// count adds to a counter, and raises trouble when it first leaves zero.
func (o *Outbox) count(counter *int64, n int64, t Trouble) {
	if *counter == 0 && n > 0 {
		o.trouble |= t
	}
	*counter += n
}

func (o *Outbox) unlock() {
	trouble := o.trouble
	o.trouble = 0
	o.mu.Unlock()
	if trouble != 0 && o.cfg.Notify != nil {
		o.cfg.Notify(trouble)
	}
}

func (o *Outbox) wanted() bool { return len(o.places) > 0 || o.cfg.Backlog }

// awaitRoom returns once size more bytes may be appended.
func (o *Outbox) awaitRoom(ctx context.Context, size int, large bool) error {
	for o.refusal == nil && !o.log.Fits(size) && o.log.Size() >= int64(max(o.cfg.Limit, 1)) {
		if o.cfg.Drop {
			for p := range o.places {
				if o.log.InHead(&p.cursor) {
					o.log.Lift(&p.cursor)
					o.trouble |= Dropped
					break
				}
			}
		} else if err := o.await(ctx, o.log.HeadEnd()); err != nil {
			return err
		} else if large {
			o.letDrain(ctx)
		}
	}
	return o.refusal
}

func (o *Outbox) raiseFloor(seq int64) {
	if o.floor = max(o.floor, seq); o.cfg.Backlog {
		o.log.Keep(&o.backlog, o.floor)
	}
}

// unclaimed reports whether messages up to target wait for a peer to come.
func (o *Outbox) unclaimed(target int64) bool {
	return o.cfg.Backlog && len(o.places) == 0 && o.floor < target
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
