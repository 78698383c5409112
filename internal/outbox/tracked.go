package outbox

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/segment"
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
	started, ended    bool
	credit, spent     int64 // bytes
	broke, asked      int64
	crowd             int   // how many links there were when it was last told to pace its receipts
	version, wishedAt int64 // of its patterns, and the message after which that applies
	wished            bool  // the version is yet to be confirmed
	quiet             quiet
	recalling         bool
	recalled          []lastValue // still to be sent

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
	p.resumeQuietly(t.quiet, terms.Known)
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
