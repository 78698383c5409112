package outbox

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/segment"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Driver sends a place's messages over one link. Offer and Progress are
// called with the outbox's lock, so they must not wait or call back.
type Driver interface {
	// Offer is that of wire.Stream.
	Offer(run wire.Run, tail []byte) wire.Outcome
	// Progress returns a mark that changes whenever the peer takes data, and the
	// number of bytes written that have not reached it.
	Progress() (mark int64, undelivered int)
	// Abort ends the link so that the peer can tell that it broke.
	Abort()
}

// A Place is how far one peer has come. Its methods are safe for concurrent use.
type Place struct {
	o      *Outbox
	driver Driver
	bell   await.Bell

	cursor  segment.Cursor // off the log while the peer is skipping
	first   int64          // the peer is owed what follows this message
	settled int64          // all up to this message is written or given up
	replay  [][]byte       // retained frames that go before the cursor
	flight  flight
	counts  Counts // without what can be derived from the fields above
	idleAt  time.Duration
	stall   stall

	ending  bool  // end the stream cleanly once all is written
	cut     error // why the outbox gave the peer up
	aborted bool
	gone    bool
}

// A flight is what has been taken from the log, and is not yet written.
type flight struct {
	run          wire.Run // empty once the driver has begun it
	count, bytes int64
}

// Join adds a peer, which is owed every message from now on, and any backlog.
// The bell rings whenever Next has news. The caller must call Leave.
func (o *Outbox) Join(driver Driver, bell await.Bell) *Place {
	o.mu.Lock()
	defer o.mu.Unlock()
	p := &Place{o: o, driver: driver, bell: bell, first: o.log.End.Seq, settled: -1}
	if o.unclaimed(p.first) {
		p.first = o.floor
	}
	o.log.Seek(&p.cursor, p.first)
	p.replaySince(-1)
	o.places[p] = struct{}{}
	return p
}

// A Step is what a driver does next.
type Step uint8

// The steps.
const (
	Wait  Step = iota // for the bell
	Write             // the run, and call Wrote
	End               // the stream cleanly
	Stop              // since the link has been aborted
)

// Next tells the driver what to do.
func (p *Place) Next() (Step, wire.Run) {
	p.o.mu.Lock()
	defer p.o.mu.Unlock()
	switch {
	case p.aborted:
		return Stop, wire.Run{}
	case p.take():
		return Write, p.flight.run
	case p.ending:
		return End, wire.Run{}
	}
	p.idleAt, p.o.sleepers = time.Since(epoch), append(p.o.sleepers, p)
	return Wait, wire.Run{}
}

// rouse wakes this place's driver alone.
func (p *Place) rouse() {
	if i := slices.Index(p.o.sleepers, p); i >= 0 {
		p.o.sleepers = slices.Delete(p.o.sleepers, i, i+1)
		p.bell.Ring()
	}
}

// take puts the next run in flight, and reports whether there is one.
func (p *Place) take() bool {
	o := p.o
	if p.flight.count > 0 {
		return true
	}
	if p.cursor.Off() && len(p.replay) == 0 {
		p.counts.Dropped += o.log.End.Seq - p.cursor.At.Seq
		p.replaySince(p.cursor.At.Seq)
		o.log.Seek(&p.cursor, o.log.End.Seq)
	}
	var run wire.Run
	if len(p.replay) > 0 {
		run, p.replay = pack(p.replay)
	} else {
		size := o.log.Size()
		p.settled = p.cursor.At.Seq
		run = o.log.Read(&p.cursor)
		if o.raiseFloor(p.cursor.At.Seq); o.watch.flushing > 0 || o.log.Size() < size {
			o.moved.Broadcast()
		}
	}
	p.flight = flight{run, int64(run.Count), int64(run.BodyBytes())}
	return run.Count > 0
}

// Wrote books the run in flight as sent or, with a cause, as lost. A run is
// never tried again, because part of it may have arrived.
func (p *Place) Wrote(lost error) {
	p.o.mu.Lock()
	defer p.o.mu.Unlock()
	p.wrote(lost)
}

func (p *Place) wrote(lost error) {
	f := p.flight
	if lost == nil {
		p.counts.Sent += f.count
		p.counts.SentBytes += f.bytes
	} else {
		p.counts.Lost += f.count
		p.o.loss.add(f.count, f.bytes, lost)
	}
	f.run.Buf.Release()
	p.flight = flight{}
}

// abort releases the lock while it breaks the link.
func (p *Place) abort() {
	p.o.mu.Unlock()
	p.driver.Abort()
	p.o.mu.Lock()
	p.aborted = true
	p.rouse()
}

func (p *Place) replaySince(seq int64) {
	if r := p.o.retained; r != nil {
		p.replay = r.since(seq)
		p.counts.Accepted += int64(len(p.replay))
	}
}

// ErrPeerLeft is why a pair's messages can't be delivered.
var ErrPeerLeft = errors.New("the peer has left")

// Leave closes the peer's books, after its link has ended: cleanly if cause is
// nil. It returns why the outbox cut the peer off, if it did.
func (p *Place) Leave(cause error) (cut error) {
	o := p.o
	o.mu.Lock()
	defer o.mu.Unlock()
	p.rouse()
	delete(o.places, p)
	owed := o.log.End
	if o.unclaimed(owed.Seq) {
		// What no peer has been sent can wait for the next without risk of a
		// duplicate. A strict outbox's messages were meant for this peer alone.
		if !o.cfg.Strict && p.cut == nil {
			owed = o.log.Locate(max(o.floor, p.cursor.At.Seq))
		}
		o.raiseFloor(owed.Seq)
	}
	n := p.countsUpTo(owed)
	_, undelivered := p.driver.Progress()
	left := n.Waiting > 0 || n.Sent > 0 && undelivered > 0
	unconfirmed := cause != nil && p.cursor.At.Seq > max(p.first, o.flushed)
	if p.cut != nil && left || o.cfg.Strict && (left || unconfirmed) {
		o.loss.add(n.Waiting, n.WaitingBytes+int64(undelivered), cmp.Or(p.cut, cause, ErrPeerLeft))
	}
	n.Lost, n.Waiting, n.WaitingBytes = n.Lost+n.Waiting, 0, 0
	o.totals.add(n)

	p.flight.run.Buf.Release()
	p.counts, p.flight, p.replay, p.gone = n, flight{}, nil, true
	o.log.Lift(&p.cursor)
	o.quick = 0
	o.moved.Broadcast()
	return p.cut
}
