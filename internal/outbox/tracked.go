package outbox

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/segment"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Terms describe the peer of a tracked link.
type Terms struct {
	Name    string // if it has one, a successor can go on at the first message not taken
	Local   bool   // it is in this process
	Beats   bool   // its link ends by itself when it is silent
	Direct  bool   // a write to its link is about as cheap as an append
	MaxSize int
	Permit  *filter.Sieve // unless it is nil, the peer is sent only what it passes
	// Known says that the peer has numbers of this stream, which are these.
	Known           bool
	Received, Taken int64
	Breaks          int64 // handed out
	First           int64 // it was owed what follows this message
	Start           Start // unless it is known
	// OnCutOff hears that the peer has been cut off. It is called without the lock.
	OnCutOff func(cause error)
}

// tracking is what a place knows from its peer's receipts.
type tracking struct {
	Terms
	pin       segment.Pin // what may have to be sent again
	forgotten int64       // but nothing up to this message
	breaks    int64       // taken
	active    int64       // counts the receipts that showed life
	unmet     bool        // its Start is
	enrolling bool        // its name is not yet on disk
	frozen    bool        // it has been cut off, and shown no life since
	hungry    bool        // the peer has handed out all that it has
	sawEnd    bool
	draining  bool
	stopped   bool // its Drain has been answered
	offered   bool // with the promise of what it gave back to its successor
	heardAt   time.Time
	// stuck is when the first of its lives left that have all taken nothing. One
	// that crashes in a loop has been away since then.
	stuck time.Time

	// Of the present link.
	started, ended bool
	credit, spent  int64 // bytes
	broke, asked   int64
	crowd          int   // how many links there were when it was last told to pace its receipts
	wished         int64 // the version of its patterns, until that is confirmed
	recalling      bool
	recalled       []lastValue // still to be sent

	absence
}

// In a crowd each peer is asked to pause between receipts, so that together they
// send a few thousand a second. A small one does so anyway.
const smallCrowd, pausePerPeer = 64, 500 * time.Microsecond

// ErrLied is why a peer with impossible receipts is dropped.
var ErrLied = errors.New("the peer claims what it can't have")

// Track gives a tracked link its place: p, or a new one if p is nil. The bell
// rings whenever Next has news. The caller must call Away or Left.
func (o *Outbox) Track(p *Place, terms Terms, driver Driver, bell await.Bell) (*Place, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if terms.Known && (terms.Received > o.log.End.Seq || terms.Taken > terms.Received || terms.First > o.log.End.Seq) {
		return p, fmt.Errorf("%w: message %d", ErrLied, max(terms.Received, terms.Taken))
	}
	if p == nil {
		p = o.placeOf(terms)
	} else if p.closed {
		o.totals.add(p.books(), -1)
		p.closed, o.places[p] = false, struct{}{}
		p.counts.add(p.track.writtenOff, -1)
	}
	t := p.track
	if t.stopTimer(); !terms.Known {
		terms.Received, terms.Taken = p.taken, p.taken
	}
	if terms.Known || p.taken == o.log.End.Seq {
		t.stuck = time.Time{}
	}
	p.moveBooks(terms.Received)
	*t = tracking{Terms: terms, pin: t.pin, breaks: t.breaks, broke: t.breaks, active: t.active, frozen: t.frozen, stuck: t.stuck, unmet: t.unmet, enrolling: t.enrolling, started: terms.Known}
	for _, s := range p.skips {
		if s.told = false; s.why == Joined {
			s.values, s.hidden = fitting(s.values, terms.MaxSize), fitting(s.hidden, terms.MaxSize)
		}
		if !terms.Known { // those that its predecessor has passed are nothing to it
			_, s.hidden = cutAt(s.hidden, p.at)
		}
	}
	p.owedTo, p.settled = math.MaxInt64, min(p.settled, p.at)
	p.attach(driver, bell, terms.Permit)
	p.confirm(terms.Received, terms.Taken)
	return p, nil
}

// moveBooks makes seq the last message that counts as sent.
func (p *Place) moveBooks(seq int64) {
	if s := p.lifted(); s != nil && seq > p.at { // the peer got more than was thought
		p.counts.Sent += seq - p.at
		*p.counter(s.why) -= min(seq, s.to) - p.at
		s.from, s.to = seq, max(seq, s.to)
	} else {
		p.counts.Sent += p.carried(p.at, seq) - p.carried(max(seq, p.taken), p.at)
	}
	p.at = seq
}

// A Receipt is what the peer of a tracked link says of itself.
type Receipt struct {
	Received, Taken int64
	Breaks          int64 // handed out
	Credit          int64 // no frame may start at or beyond this byte of the link's data
	Active          bool  // since its last receipt it has done something, or had nothing to do
	Hungry          bool  // it has handed out all that it has received
	SawEnd          bool
	Draining        bool
}

// Confirm takes a receipt, unless it is impossible.
func (p *Place) Confirm(r Receipt) error {
	o, t := p.o, p.track
	o.mu.Lock()
	defer o.mu.Unlock()
	if p.closed {
		return nil
	}
	if !t.started || r.Received < t.Received && !t.Known { // it doesn't know yet where it starts
		r.Received, r.Taken = t.Received, p.taken
	} else if t.Known, t.unmet = true, false; r.Received < t.Received || r.Received > p.at || r.Taken < p.taken || r.Taken > r.Received {
		return fmt.Errorf("%w: it has received %d and taken %d, after %d and %d, of %d sent", ErrLied, r.Received, r.Taken, t.Received, p.taken, p.at)
	}
	if r.Credit < t.credit {
		return fmt.Errorf("%w: its credit fell from %d to %d", ErrLied, t.credit, r.Credit)
	}
	if t.heardAt = time.Now(); r.Active {
		t.frozen = false
		if t.active++; !o.ending || p.taken < o.log.End.Seq {
			o.watch.pulse++
		}
	}
	t.credit, t.hungry, t.draining, t.sawEnd = r.Credit, r.Hungry, t.draining || r.Draining, r.SawEnd && t.ended
	if n := o.breaksUpTo(min(r.Breaks, t.broke), r.Taken); n > t.breaks {
		t.breaks, o.breaksTaken = n, max(o.breaksTaken, n)
	}
	p.confirm(r.Received, r.Taken)
	if !p.asleep || t.draining {
		p.rouse()
	}
	o.moved.Broadcast()
	return nil
}

func (p *Place) confirm(received, taken int64) {
	if p.track.Received = received; taken > p.taken {
		p.track.stuck = time.Time{}
	}
	if p.took(taken); p.o.cfg.Strict { // no other peer will get them
		p.o.raiseFloor(received)
	}
	p.repin()
}

// repin keeps what the peer or its successor may ask for again.
func (p *Place) repin() {
	t, log := p.track, &p.o.log
	keep := t.Received
	if t.Name != "" {
		keep = p.taken
	}
	if p.o.store != nil || p.lifted() != nil || t.forgotten == math.MaxInt64 || t.stopped && t.Name == "" && keep == p.at {
		log.Unpin(&t.pin)
		p.o.quick = 0
	} else {
		log.Keep(&t.pin, max(keep, t.forgotten, log.Start()))
	}
}

func (p *Place) nextTracked() Item {
	o, t := p.o, p.track
	s := p.skipAt(p.at)
	switch stop, n := o.nextBreak(t.broke); {
	case p.closed:
	case t.enrolling:
		return Item{Step: enrol}
	case !t.started:
		it := Item{Step: Begin, A: p.at, B: max(p.at, p.first), First: p.first, Breaks: t.breaks, Unmet: t.unmet}
		if t.started = true; s != nil && s.why == Joined {
			it.B = s.to - int64(len(s.after(p.at))+len(s.hidden))
		}
		return it
	case t.wished != 0:
		it := Item{Step: Wished, A: t.wished}
		t.wished = 0
		return it
	case t.draining && !t.stopped:
		var kept int64
		kept, t.offered = p.stop()
		return Item{Step: Stop, A: kept, More: t.offered}
	case t.stopped:
	case t.recalling && !t.ended:
		return p.nextRecalled()
	case stop <= p.at:
		t.broke = n
		return Item{Step: Break, A: n}
	case t.asked < o.asked && o.asked <= p.at && p.taken < o.asked:
		t.asked = o.asked
		return Item{Step: Ask, A: t.asked}
	case p.at < o.log.End.Seq && (o.linked > 2*max(t.crowd, smallCrowd) || 2*max(o.linked, smallCrowd) < t.crowd):
		t.crowd = o.linked
		return Item{Step: Ask, B: int64(t.crowd) * pausePerPeer.Microseconds()}
	case s != nil:
		return p.nextInSkip(s)
	case p.at < o.log.End.Seq:
		if t.spent < t.credit && p.isDry() {
			return Item{Step: fetch}
		} else if t.spent < t.credit {
			return p.nextRun()
		}
		p.log().Peek(&p.cursor) // lets go of a segment that is finished
		return Item{Starved: true}
	case o.ending && !t.ended:
		t.ended = true
		return Item{Step: End, More: o.continued}
	}
	return Item{}
}

func (p *Place) nextInSkip(s *skip) (it Item) {
	t := p.track
	switch room := t.credit - t.spent; {
	case s.open:
		// One that was cut off would only hold the others up again.
		ready := room > 0 && (s.why != CutOff || !t.frozen)
		if !ready && (!p.o.ending || p.o.cfg.Backlog && p.o.floor < p.o.log.End.Seq) {
			return it
		}
		if p.rejoin(s, t.MaxSize); !ready && s.why == CutOff {
			s.values = nil
		}
		p.repin()
		return p.nextTracked()
	case !s.told && t.heardAt.IsZero() && len(s.values)+len(s.hidden) > 0: // its patterns may be on their way
	case !s.told:
		p.tell(s)
		it = Item{Step: Skip, A: s.to, B: int64(len(s.after(p.at))), Hidden: int64(len(s.hidden)), Why: s.why}
		if it.B == 0 {
			p.seek(s.to)
		}
	case room > 0:
		it = p.nextValues(s, wire.NumberedHead, min(valuesPerWrite, t.MaxSize))
		it.Step = Values
		t.spent += int64(len(it.Run.Data))
	}
	return it
}

// nextRun returns as much of the log as the credit, the next break and the next
// skip allow. Looking at each frame is left for when one of them is near.
func (p *Place) nextRun() Item {
	o, t, stop := p.o, p.track, p.nextStop()
	if p.selective() {
		var run wire.Run
		if run, stop = p.gather(stop, wire.NumberedHead, min(t.MaxSize, int(min(t.credit-t.spent, picksPerWrite))), t.MaxSize); run.Count > 0 {
			t.spent += int64(len(run.Data))
			return Item{Step: Picked, Run: run, A: p.at}
		} else if stop == 0 {
			return Item{}
		}
	}
	log := p.log()
	from, end := p.cursor.At, log.Peek(&p.cursor)
	limit := from.Bytes + t.credit - t.spent
	var fits func(at segment.Position, size int) bool
	if end.Seq > stop || end.Bytes > limit || t.MaxSize < o.cfg.MaxSize && end.Bytes-from.Bytes > int64(t.MaxSize) {
		fits = func(at segment.Position, size int) bool {
			return at.Seq < stop && at.Bytes < limit && size <= t.MaxSize
		}
	}
	run := log.Read(&p.cursor, fits)
	if run.Count == 0 {
		size := log.Locate(p.at+1).Bytes - from.Bytes - wire.Head
		if p.counts.Lost++; o.store == nil || o.cfg.Backlog { // or else others can still have it
			o.loss.add(1, size, fmt.Errorf("for a peer: %w", wire.TooLarge(uint64(size), t.MaxSize)))
		}
		p.addSkip(&skip{from: p.at, to: p.at + 1, why: TooLarge})
		return p.nextTracked()
	}
	t.spent += int64(len(run.Data))
	if p.at = p.cursor.At.Seq; p.at == stop {
		p.seek(p.at)
	}
	return Item{Step: Write, Run: run}
}

// stop sends a draining peer no more, and returns the last message that won't
// be offered again to whoever follows it, and whether the later ones will be.
func (p *Place) stop() (kept int64, offered bool) {
	o, t := p.o, p.track
	t.stopped, t.since = true, time.Now()
	p.leaveLog()
	if p.owedTo = p.shareEnd(); t.Name != "" && !o.cfg.Backlog {
		p.owedTo = math.MaxInt64
	}
	p.repin()
	p.startTimer()
	o.moved.Broadcast()
	switch backlog := o.cfg.Backlog && !o.cfg.Strict; {
	case o.ending && o.store == nil && (!backlog || t.Local) || o.cfg.Drop: // nobody will be waited for
	case t.Name != "":
		return min(p.at, max(t.forgotten, o.oldest())), true
	case backlog && !o.isRead(): // otherwise the others take them
		return o.floor, true
	}
	return p.at, false
}
