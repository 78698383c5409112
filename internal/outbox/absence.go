package outbox

import (
	"cmp"
	"math"
	"time"
)

// KeepPlace is how long messages are kept for a tracked peer that is away.
const KeepPlace = 5 * time.Minute

// Grace is how long others wait for it, under the given stall time.
func Grace(stall time.Duration) time.Duration { return min(2*time.Second, stall) }

// An absence is the state of a tracked peer that is sent nothing.
type absence struct {
	since  time.Time
	silent bool  // its connection still stands, so it is frozen rather than gone
	left   bool  // it said goodbye, and only its name can come back
	cause  error // why its link ended
	timer  *time.Timer
	// writtenOff is what closing its books did to messages that it had been sent.
	writtenOff Counts
}

func (a *absence) stopTimer() {
	if a.timer != nil {
		a.timer.Stop()
	}
}

// away reports whether the peer is tracked, and is sent nothing for now.
func (p *Place) away() bool { return p.track != nil && (p.driver == nil || p.track.stopped) }

// overdue reports whether the peer has been away for too long to wait for.
func (p *Place) overdue() bool {
	return p.away() && !p.track.silent && time.Since(p.track.since) >= Grace(p.o.cfg.Stall)
}

// startTimer wakes waiters when the peer is overdue, and gives it up in the end.
func (p *Place) startTimer() {
	o, t := p.o, p.track
	t.stopTimer()
	t.timer = time.AfterFunc(Grace(o.cfg.Stall), func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.moved.Broadcast()
		switch left := KeepPlace - time.Since(t.since); {
		case p.closed || p.driver != nil || o.cfg.Strict:
		case left > 0:
			t.timer.Reset(left)
		case t.silent && len(o.places) == 1 && o.floor < o.log.End.Seq: // a lone one is waited for
			t.timer.Reset(KeepPlace)
		default:
			p.giveUp(p.taken)
		}
	})
}

// Away keeps the place of a tracked peer whose link has broken. One that is
// silent is waited for like a frozen one, until Gone.
func (p *Place) Away(cause error, silent bool) {
	p.o.mu.Lock()
	defer p.o.mu.Unlock()
	p.goAway(cause)
	p.track.silent = silent
}

func (p *Place) goAway(cause error) {
	t := p.track
	p.wrote(nil) // some of it may have arrived
	if p.detach(); p.o.cfg.Backlog && !t.stopped {
		p.owedTo = p.shareEnd()
	}
	t.stuck = cmp.Or(t.stuck, time.Now())
	if t.since, t.cause = t.stuck, cause; !p.closed {
		p.startTimer()
	}
}

// Gone says that the connection of a silent peer has ended.
func (p *Place) Gone() {
	p.o.mu.Lock()
	defer p.o.mu.Unlock()
	if t := p.track; t.silent && !p.closed {
		t.silent, t.since = false, time.Now()
		p.startTimer()
	}
}

// Left ends a tracked link for good. Only a name keeps its place.
func (p *Place) Left(cause error) {
	p.o.mu.Lock()
	defer p.o.mu.Unlock()
	t := p.track
	if p.goAway(cause); p.closed {
		return
	}
	if t.left = true; t.Name == "" {
		if !p.o.cfg.Backlog { // or else the next may want them
			p.takeUnwanted()
		}
		p.giveUp(p.taken)
		return
	}
	if p.moveBooks(p.taken); !p.o.cfg.Strict {
		t.Received = p.taken
	}
}

// GiveUp ends the wait for a peer that is away. If it does come back, it gets
// what the log still has.
func (p *Place) GiveUp() {
	p.o.mu.Lock()
	defer p.o.mu.Unlock()
	if !p.closed && p.driver == nil {
		p.giveUp(p.taken)
	}
}

// giveUp closes the books of a tracked peer that has had all up to seq, and
// returns what it has lost.
func (p *Place) giveUp(seq int64) (lost Loss) {
	o, t := p.o, p.track
	if t.stopTimer(); o.store != nil {
		p.retire()
		return lost
	}
	p.counts.Sent += p.flight.count
	p.flight.count, p.flight.bytes = 0, 0
	end, cause := min(p.owedTo, o.log.End.Seq), cmp.Or(t.cause, ErrPeerLeft)
	if n := p.carried(t.Received, end); n > 0 && o.cfg.Strict && p.driver == nil {
		o.loss.add(n, o.bytesIn(t.Received, end), cause)
	}
	lost.Bytes = o.bytesIn(seq, end)
	t.writtenOff = Counts{Sent: -p.carried(seq, p.at), Lost: p.carried(seq, min(p.at, end))}
	p.counts.add(t.writtenOff, 1)
	lost.Messages = t.writtenOff.Lost + p.lift(Absent, end)
	orphans := p.close()
	if o.cfg.Strict {
		orphans = lost.Messages
	}
	if orphans > 0 {
		o.untaken.add(orphans, 0, cause)
	}
	return lost
}

// forget makes room at the bound of what is kept for sending again, and reports
// whether it could.
func (o *Outbox) forget() bool {
	last, size := o.log.HeadEnd(), o.log.Size()
	if o.cfg.Backlog && o.floor < last {
		return false
	}
	var keepers []*Place
	for p := range o.places {
		if p.track != nil && o.log.PinsHead(&p.track.pin) {
			keepers = append(keepers, p)
		}
	}
	for _, p := range keepers {
		switch t := p.track; {
		case p.passQuietly(last):
		case o.cfg.Strict && p.overdue(), !p.away() && (t.Received >= last || o.cfg.Drop):
			t.forgotten = last // only a successor would miss them, and it is told
			p.repin()
		case !p.overdue() && !o.cfg.Drop:
		case p.driver != nil:
			t.forgotten = math.MaxInt64
			p.repin()
		default:
			p.giveUp(p.taken)
		}
	}
	return o.log.Size() < size
}
