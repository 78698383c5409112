// Package outbox is the sending side of a socket: one log that all peers
// share, a place in it for each peer, and the policies that bound it. It does
// no I/O; a driver for each link takes runs from its place.
package outbox

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/intern"
	"github.com/mangrove-sp/mangrove/internal/segment"
	"github.com/mangrove-sp/mangrove/internal/store"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Config sets an outbox's bounds and policies.
type Config struct {
	Limit   int           // bytes that may wait before Append does
	Resume  int           // bytes kept for sending again
	MaxSize int           // of the bodies that Append is given
	Stall   time.Duration // how long a peer that is waited for may take nothing
	Backlog bool          // with no peer, keep messages for the next one
	Drop    bool          // make lagging peers skip, so that Append never waits
	Retain  int           // bytes of last values to replay; 0 for none
	// Strict makes it a loss when a peer leaves without all that was meant for it.
	Strict bool
	Format filter.Format
	Names  int // how many a store keeps
	// Notify, if set, hears of trouble. It is called without the lock.
	Notify func(Trouble)
}

// Trouble is a set of things that went wrong without failing a call.
type Trouble uint8

// The kinds of trouble.
const (
	Discarded  Trouble = 1 << iota // the first message that nobody was connected for
	Dropped                        // a lagging peer began to skip
	Evicted                        // the first retained value that had to go
	Unreadable                     // a peer has come to a damaged part of the store
)

// An Outbox is safe for concurrent use.
type Outbox struct {
	mu       sync.Mutex // guards all below, and the places
	quick    int        // the largest frame for the short path; 0 shuts it
	log      segment.Log
	sleepers []*Place // those whose drivers have sent everything
	pushAt   int64    // where in the log push is next called
	pushed   *Place   // the newest with a direct link

	cfg                         Config
	router                      router
	rounds                      rounds
	places                      map[*Place]struct{}
	linked                      int         // places with a driver
	floor                       int64       // each message up to this one is taken by some peer, or given up
	backlog                     segment.Pin // at floor
	islands                     []island
	retained                    *retained
	refusal                     error        // why Append fails, once it does
	moved                       await.Signal // a place advanced or left, or the outbox was shut
	flushed                     int64        // the last message that a Flush has covered
	asked                       int64        // the last message for which somebody wants receipts
	ending, continued, finished bool
	watch                       watchdog
	trouble                     Trouble // to be told at the next unlock
	loss                        Loss
	untaken                     Loss   // a loss only to WaitTaken
	totals                      Totals // without the present places

	held     bool  // Append waits, whatever the room
	obstacle error // why waiting is no use for now

	store     *store.Store          // or nil
	names     map[string]store.Name // as of the last Marks, or of their leaving
	namesLost int64                 // the last message at a time when some were forgotten
	replaying int                   // places with a log of their own
	topics    intern.Strings

	breaks                  []store.Break
	breakCount, breaksTaken int64
	breaking                bool // no call has waited for the last one to be delivered
}

// New returns an empty outbox.
func New(cfg Config) *Outbox {
	o := newOutbox(cfg)
	o.raiseFloor(0)
	return o
}

func newOutbox(cfg Config) *Outbox {
	o := &Outbox{cfg: cfg, log: segment.New(cfg.Limit / 2), places: map[*Place]struct{}{}}
	if cfg.Retain > 0 {
		o.retained = newRetained(cfg.Retain)
	}
	return o
}

// Widen sets a new Limit, and hands out runs of half of that, up to 2 MiB. It is for a link
// that waits for an answer to each run, and is called before anything is appended.
func (o *Outbox) Widen(limit int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cfg.Limit = limit
	o.log.Widen(min(limit/2, 2<<20))
}

// Stored returns an outbox that is filled by Adopt, and goes on with a store's stream.
func Stored(cfg Config, s *store.Store) (*Outbox, error) {
	o := newOutbox(cfg)
	o.store = s
	return o, o.restore()
}

// Append copies one message into the log, waiting for room if need be.
func (o *Outbox) Append(ctx context.Context, p wire.Prefix, payload []byte) error {
	size := wire.Head + p.Len() + len(payload)
	o.mu.Lock()
	if size > o.quick || !o.log.Fits(size) {
		return o.appendSlowly(ctx, size, p, payload)
	}
	wire.Put(o.log.Add(size), p, payload)
	if len(o.sleepers) > 0 || o.log.End.Bytes >= o.pushAt {
		o.send()
	}
	o.mu.Unlock()
	return nil
}

func (o *Outbox) appendSlowly(ctx context.Context, size int, p wire.Prefix, payload []byte) error {
	defer o.unlock()
	large := size >= bypassFrom
	err := o.awaitRoom(ctx, size, large)
	if err == nil && (!large || !o.bypass(p, payload)) {
		o.put(p, payload)
		o.appended()
	}
	return err
}

// Force is Append for a caller that must not wait, and keeps the bounds itself. It
// reports whether the log is within them. Unless the message is lone, it is left to the driver.
func (o *Outbox) Force(p wire.Prefix, payload []byte, lone bool) (room bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.refusal != nil {
		return true
	}
	size := wire.Head + p.Len() + len(payload)
	if room = o.log.Fits(size); !room {
		o.log.Grow(size)
		room = o.log.Lag() < o.limit() && o.mayKeepMore()
	}
	if wire.Put(o.log.Add(size), p, payload); lone {
		o.send()
	} else if len(o.sleepers) > 0 {
		o.wakeSleepers()
	}
	return room
}

// A Batch takes messages that no other comes between.
type Batch Outbox

// Frame returns the space for a frame of this size, or nil if that takes Put.
func (b *Batch) Frame(size int) []byte {
	if size <= b.quick && b.log.Fits(size) {
		return b.log.Add(size)
	}
	return nil
}

// Put appends a message.
func (b *Batch) Put(p wire.Prefix, payload []byte) { (*Outbox)(b).put(p, payload) }

// AppendAll waits for room for frames of so many bytes, and then lets fill put
// them all. fill is called with the lock.
func (o *Outbox) AppendAll(ctx context.Context, size int, fill func(*Batch)) error {
	o.mu.Lock()
	defer o.unlock()
	err := o.awaitRoom(ctx, size, false)
	if err == nil {
		fill((*Batch)(o))
		o.appended()
	}
	return err
}

func (o *Outbox) appended() {
	selective := len(o.router.places) > 0
	if selective {
		o.pace()
	}
	if o.log.IsRead() && o.retained == nil && !o.held && (!selective || o.rounds.held) {
		o.quick = bypassFrom - 1
	}
	o.send()
}

func (o *Outbox) send() {
	if len(o.sleepers) > 0 {
		o.wake()
	} else if o.log.End.Bytes >= o.pushAt {
		o.push()
	}
}

func (o *Outbox) put(p wire.Prefix, payload []byte) {
	if size := wire.Head + p.Len() + len(payload); o.log.InUse() {
		if !o.log.Fits(size) {
			o.log.Grow(size)
		}
		wire.Put(o.log.Add(size), p, payload)
	} else {
		o.log.Pass()
	}
	if !o.log.IsRead() && !o.cfg.Backlog && !o.owed() {
		o.discard()
	}
	if o.retained != nil {
		o.count(&o.totals.Evicted, o.retained.record(p, payload, o.log.End.Seq), Evicted)
	}
}

// owed reports whether new messages are meant for any peer.
func (o *Outbox) owed() bool {
	for p := range o.places {
		if p.owedTo == math.MaxInt64 {
			return true
		}
	}
	return false
}

func (o *Outbox) discard() {
	if len(o.places) == 0 {
		o.raiseFloor(o.log.End.Seq)
	}
	if o.retained == nil {
		o.count(&o.totals.Discarded, 1, Discarded)
	} else {
		o.totals.Discarded++ // its value is kept, so there is nothing to warn of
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

func (o *Outbox) raiseFloor(seq int64) {
	if seq > o.floor && o.watch.following > 0 {
		o.moved.Broadcast()
	}
	switch {
	case o.store == nil:
		if o.floor = max(o.floor, seq); o.cfg.Backlog {
			o.log.Keep(&o.backlog, o.floor)
		}
	case o.cfg.Backlog && seq > o.floor: // without it, a backlog stays for a later publisher that has it
		o.floor = seq
		o.store.Take(seq)
	}
}

// unclaimed reports whether messages up to target wait for a peer to come.
func (o *Outbox) unclaimed(target int64) bool {
	return o.cfg.Backlog && !o.isRead() && o.floor < target
}
