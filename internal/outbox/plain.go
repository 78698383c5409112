package outbox

import (
	"cmp"
	"errors"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/segment"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Guesser drives a plain link, whose peer sends no receipts. What is written
// there counts as taken.
type Guesser interface {
	Driver
	// Progress returns a mark that changes whenever the peer takes data, and the
	// number of bytes written that have not reached it.
	Progress() (mark int64, undelivered int)
	// Coarse reports whether the mark can miss a step of the peer's.
	Coarse() bool
	// Abort ends the link so that the peer can tell that it broke. It alone is
	// called without the lock.
	Abort()
}

type guessing struct {
	Guesser
	finishing bool // end the stream cleanly once all up to last is written
	last      int64
	cut       error // why the outbox gave the peer up
	aborted   bool
	broke     int64 // with a store, the last break that is behind the peer
}

// Join adds the peer of a plain link. The bell rings whenever Next has news.
// Unless permit is nil, the peer is sent only what that passes. The caller must call Leave.
func (o *Outbox) Join(driver Guesser, bell await.Bell, permit *filter.Sieve) *Place {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.forgetFloor()
	p := o.newcomer(o.joinPoint())
	p.guess = &guessing{Guesser: driver, broke: o.breaksBefore(p.first, false)}
	p.attach(driver, bell, permit)
	return p
}

func (p *Place) nextPlain() (it Item) {
	if p.guess.aborted {
		return Item{Step: Quit}
	}
	for s := p.skipAt(p.at); s != nil && it.Step == Wait; s = p.skipAt(p.at) {
		if s.open {
			p.rejoin(s, wire.MaxSize)
		}
		if s.why >= Expired {
			p.seek(s.to)
			it.Step = Break
			break
		}
		if !s.told {
			p.tell(s)
		}
		if it = p.nextValues(s, wire.Head, valuesPerWrite); it.Step == Wait {
			p.settled = p.at
		}
	}
	if o := p.o; o.store != nil && it.Step == Wait {
		if stop, n := o.nextBreak(p.guess.broke); stop <= p.at {
			it.Step, o.breaksTaken = Break, max(o.breaksTaken, n)
		} else if p.isDry() {
			it.Step = fetch
		}
	}
	if it.Step == Wait && p.guess.finishing && p.at >= p.guess.last {
		it.Step = Finish
	} else if it.Step == Wait {
		if it.Run = p.readPlain(); it.Run.Count > 0 {
			it.Step = Write
		}
	}
	p.took(p.at)
	return it
}

func (p *Place) readPlain() (run wire.Run) {
	stop := p.nextStop()
	if p.selective() {
		if run, stop = p.gather(stop, wire.Head, picksPerWrite, wire.MaxSize); stop == 0 {
			return run
		}
	}
	var fits func(at segment.Position, size int) bool
	if stop < p.o.log.End.Seq {
		fits = func(at segment.Position, _ int) bool { return at.Seq < stop }
	}
	run = p.log().Read(&p.cursor, fits)
	p.at = p.cursor.At.Seq
	return run
}

// abort releases the lock while it breaks the link.
func (p *Place) abort() {
	p.o.mu.Unlock()
	p.guess.Abort()
	p.o.mu.Lock()
	p.guess.aborted = true
	p.rouse()
}

// cutPlain gives the peer up. One that has every message is no loss.
func (p *Place) cutPlain(cause error) {
	g := p.guess
	if _, undelivered := g.Progress(); p.o.store == nil && g.cut == nil && (!g.finishing || p.settled < p.o.log.End.Seq || undelivered > 0) {
		g.cut = cause
		p.o.totals.CutOff++
	}
	p.abort()
}

// ErrPeerLeft is why messages that were meant for a peer can't be delivered.
var ErrPeerLeft = errors.New("the peer has left")

// Leave closes the books of a plain link that has ended: cleanly if cause is
// nil. It returns why the outbox cut the peer off, if it did.
func (p *Place) Leave(cause error) (cut error) {
	o := p.o
	o.mu.Lock()
	defer o.mu.Unlock()
	lost, bytes := p.flight.count, p.flight.bytes
	p.counts.Lost += lost
	if p.detach(); o.store != nil {
		p.retire()
		return nil
	}
	if p.owedTo, cut = p.shareEnd(), p.guess.cut; cut != nil {
		p.owedTo = o.log.End.Seq
		if o.unclaimed(p.owedTo) {
			o.raiseFloor(p.owedTo)
		}
	}
	if p.owedTo == o.log.End.Seq {
		bytes += p.books().WaitingBytes
	}
	lost += p.lift(Absent, p.owedTo)
	_, undelivered := p.guess.Progress()
	left := lost > 0 || p.counts.Sent > 0 && undelivered > 0
	unconfirmed := cause != nil && p.at > max(p.first, o.flushed)
	if cut != nil && left || o.cfg.Strict && (left || unconfirmed) {
		o.loss.add(lost, bytes+int64(undelivered), cmp.Or(cut, cause, ErrPeerLeft))
	}
	p.close()
	return cut
}
