package outbox

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/segment"
	"github.com/mangrove-sp/mangrove/internal/store"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Driver sends a place's messages over one link. It is called with the
// outbox's lock, so it must not wait or call back.
type Driver interface {
	// Offer is that of wire.Stream.
	Offer(run wire.Run, tail []byte) wire.Outcome
}

// A Place is how far one peer has come. On a tracked link it outlasts the link.
// Its methods are safe for concurrent use.
type Place struct {
	o       *Outbox
	driver  Driver // nil while the peer is away
	bell    await.Bell
	asleep  bool // in sleepers
	idleAt  time.Duration
	driving bool // the driver has the flight

	first   int64          // the peer is owed what follows this message
	at      int64          // all up to this one has been given to the driver
	settled int64          // and up to this one is written or given up
	taken   int64          // on a plain link, the same as at
	owedTo  int64          // where the peer's share ends, once that is known
	cursor  segment.Cursor // at at, or at the end of the skip that at is in
	own     *segment.Log   // the cursor's, while the peer reads from the store
	reader  *store.Reader
	skips   []*skip // those not yet taken, in order
	sel     selection
	flight  Item
	counts  Counts // without what waits
	stall   stall
	closed  bool // the books are, and the outbox has forgotten the place

	// Exactly one of these is set.
	guess *guessing
	track *tracking
}

// An Item is what a driver does next. Unless its step is Wait, Finish or Quit,
// the driver sends it and calls Wrote.
type Item struct {
	Step    Step
	Run     wire.Run // empty if an offer has begun it, so that only its rest is to be written
	Passed  int64    // unless it is 0, the peer is first told that it wants no more up to this message
	A, B    int64
	Hidden  int64 // with Skip: how many retained values in it are not for the peer
	Why     Why
	First   int64 // with Begin: where the share of the peer, or of its name, has begun
	Breaks  int64 // with Begin: how many don't concern the peer
	Unmet   bool  // with Begin: the peer has asked for another
	More    bool  // with Stop or End: a successor of the peer, or of the sender, goes on from here. With Recalled: more follow
	Starved bool  // with Wait: there is more, but no credit for it

	count, bytes int64
}

// A Step is a kind of item.
type Step uint8

// The steps. Those after Quit are for tracked links, but that a plain one shows a Break by ending.
const (
	Wait     Step = iota // for the bell
	Write                // Run
	Finish               // a plain stream cleanly
	Quit                 // since the link has been aborted
	Begin                // the next message follows A, and the peer is owed all after B
	Skip                 // to A, with B retained values on the way
	Values               // Run, whose frames are numbered
	Break                // the sender's Ath gap of its own is here
	Ask                  // for a receipt as soon as A is taken, or for B microseconds between unasked ones
	Stop                 // no more comes, and all after A will be offered again
	End                  // of the stream
	Picked               // Run, whose frames are numbered, is all that the peer wants up to A
	Wished               // the patterns of version A are in force
	Recalled             // Run, whose frames are numbered, has retained values that the peer has asked for

	// Next does these itself, since only a driver may wait for the disk.
	fetch
	enrol
)

// newPlace adds a peer that is owed all after the message first, and has had all up to at.
// Up to first it gets only retained values.
func (o *Outbox) newPlace(first, at int64) *Place {
	p := &Place{o: o, first: first, at: at, taken: at, settled: -1, owedTo: math.MaxInt64}
	if at < first {
		p.skips = []*skip{{from: at, to: first, why: Joined, values: o.retained.between(at, first, wire.MaxSize)}}
	}
	o.places[p] = struct{}{}
	return p
}

func (o *Outbox) newcomer(first int64) *Place {
	if o.retained.hasUpTo(first) {
		return o.newPlace(first, 0)
	}
	return o.newPlace(first, first)
}

// forgetFloor goes before a new place. What nobody was connected for is nobody's to take.
func (o *Outbox) forgetFloor() {
	if len(o.places) == 0 && !o.cfg.Backlog && o.store == nil {
		o.floor = o.log.End.Seq
	}
}

func (o *Outbox) joinPoint() int64 {
	if o.cfg.Backlog {
		return o.floor
	}
	return o.log.End.Seq
}

func (p *Place) attach(driver Driver, bell await.Bell, permit *filter.Sieve) {
	p.driver, p.bell, p.stall, p.sel.untold = driver, bell, stall{}, false
	p.setSieves(permit, nil)
	if p.o.linked++; p.direct() {
		p.o.pushed = p
	}
	p.seek(p.at)
	p.o.moved.Broadcast()
}

// detach ends the place's link. What was in flight counts as waiting.
func (p *Place) detach() {
	p.rouse()
	if p.sel.routed {
		p.o.release()
		p.glide()
	}
	p.setSieves(nil, nil)
	p.flight.Run.Buf.Release()
	p.driver, p.flight, p.driving = nil, Item{}, false
	if p.o.linked--; p.o.pushed == p {
		p.o.pushed = nil
	}
	p.leaveLog()
	p.o.moved.Broadcast()
}

// Next tells the driver what to do.
func (p *Place) Next() Item {
	p.o.mu.Lock()
	defer p.o.unlock()
	for p.take() && p.flight.Step >= fetch {
		if p.flight.Step == enrol {
			p.enrol()
		} else if !p.fetch() {
			break
		}
	}
	// One that lacks credit is woken by a receipt, and a selective one by the router, and not by each message.
	if p.flight.Step == Wait && !p.asleep && p.at == p.o.log.End.Seq && !p.cursor.Off() && !p.selective() {
		p.asleep, p.idleAt, p.o.sleepers = true, time.Since(epoch), append(p.o.sleepers, p)
	} else if p.flight.Step != Wait && p.asleep {
		p.rouse()
	}
	p.driving = p.flight.Step != Wait
	return p.flight
}

// rouse wakes this place's driver alone.
func (p *Place) rouse() {
	if p.asleep {
		i := slices.Index(p.o.sleepers, p)
		p.asleep, p.o.sleepers = false, slices.Delete(p.o.sleepers, i, i+1)
	}
	p.bell.Ring()
}

// take puts the next item in flight, and reports whether there is one.
func (p *Place) take() bool {
	if o := p.o; p.flight.Step == Wait {
		size := o.log.Size()
		if p.passUnwanted(); p.own != nil && p.cursor.At.Seq >= o.log.Start() {
			p.seek(p.at) // it has caught up
			p.passUnwanted()
		}
		if len(p.skips) == 0 || p.skipAt(p.at) == nil {
			p.settled = p.at
		}
		switch {
		case p.track == nil:
			p.flight = p.nextPlain()
		case p.selective():
			p.flight = p.nextSelected()
		default:
			p.flight = p.nextTracked()
		}
		p.flight.count, p.flight.bytes = int64(p.flight.Run.Count), int64(p.flight.Run.BodyBytes())
		if o.watch.flushing > 0 || o.watch.waiters > 0 && (o.log.Size() < size || o.log.Lag() < o.limit()) {
			o.moved.Broadcast()
		}
	}
	return p.flight.Step != Wait
}

// Wrote books the item in flight as sent, but for what a miss has lost. A run is
// never tried again on its link, because part of it may have arrived.
func (p *Place) Wrote(miss *wire.Miss) {
	p.o.mu.Lock()
	defer p.o.mu.Unlock()
	p.wrote(miss)
}

func (p *Place) wrote(miss *wire.Miss) {
	f := &p.flight
	if miss != nil {
		count, bytes := f.count, f.bytes
		if 0 < miss.Count && miss.Count < count {
			count, bytes = miss.Count, min(miss.Bytes, bytes)
		}
		p.counts.Lost += count
		p.o.loss.add(count, bytes, miss.Cause)
		f.count, f.bytes = f.count-count, f.bytes-bytes
	}
	p.counts.Sent += f.count
	p.counts.SentBytes += f.bytes
	f.Run.Buf.Release()
	if p.flight, p.driving = (Item{}), false; p.guess != nil && p.o.watch.following > 0 {
		p.o.moved.Broadcast()
	}
}

// took notes that the peer has taken all up to seq.
func (p *Place) took(seq int64) {
	p.taken = seq
	p.sel.forget(seq)
	for len(p.skips) > 0 && !p.skips[0].open && p.skips[0].to <= seq {
		p.skips[0], p.skips = nil, p.skips[1:]
	}
	if p.first <= p.o.floor {
		p.o.raiseFloor(seq)
	}
}

// close takes the place out of the outbox, and returns how many of its messages
// no peer has taken or will take.
func (p *Place) close() (orphans int64) {
	o := p.o
	p.closed = true
	delete(o.places, p)
	o.totals.add(p.books(), 1)
	o.moved.Broadcast()
	if !o.cfg.Backlog && o.store == nil && p.first > o.floor && p.taken > p.first && len(o.islands) < maxIslands {
		o.islands = append(o.islands, island{p.first, p.taken})
	}
	return o.passOver(p)
}

// passOver raises the floor past what only p could have taken.
func (o *Outbox) passOver(p *Place) (orphans int64) {
	covered := o.log.End.Seq
	if o.cfg.Strict { // its messages were meant for this peer alone
		o.raiseFloor(min(covered, p.owedTo))
	}
	if o.cfg.Backlog || o.store != nil {
		return 0
	}
	for other := range o.places {
		if other != p && other.owedTo == math.MaxInt64 && !other.overdue() {
			if covered = min(covered, other.first); covered <= o.floor {
				break
			}
		}
	}
	orphans = o.untakenUpTo(min(covered, p.owedTo))
	o.raiseFloor(covered)
	o.islands = slices.DeleteFunc(o.islands, func(i island) bool { return i.to <= o.floor })
	return orphans
}

// An island is what a peer took above the floor, before it left.
type island struct{ from, to int64 }

// Beyond this, a message may be reported as lost although somebody took it.
const maxIslands = 1024

// untakenUpTo counts the messages above the floor that lie on no island.
func (o *Outbox) untakenUpTo(end int64) (n int64) {
	slices.SortFunc(o.islands, func(a, b island) int { return cmp.Compare(a.from, b.from) })
	at := o.floor
	for _, i := range o.islands {
		n, at = n+max(0, min(i.from, end)-at), max(at, i.to)
	}
	return n + max(0, end-at)
}

// shareEnd is where the share of a peer ends that has just stopped reading.
// What the last one leaves of a backlog is the next one's.
func (p *Place) shareEnd() int64 {
	if o := p.o; o.store != nil {
		return math.MaxInt64
	} else if !o.cfg.Strict && o.unclaimed(o.log.End.Seq) {
		return max(o.floor, p.taken)
	}
	return p.o.log.End.Seq
}
