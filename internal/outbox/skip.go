package outbox

import (
	"slices"
	"sort"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A skip is a stretch of the stream that one peer is not sent, but for the
// retained values in it.
type skip struct {
	from, to int64 // it has the messages after from, up to to
	why      Why
	values   []lastValue
	hidden   []lastValue // the values that the place's sieves don't pass
	quiet    *quiet      // if the skip is part of one
	open     bool        // the peer is off the log, and to is how far its books go
	told     bool        // on the present link
}

// Why is the reason for a skip. Its numbers are part of the wire format.
type Why uint8

// The reasons.
const (
	Joined   Why = iota // the peer came later, so it has missed nothing
	Lagged              // under Drop
	CutOff              // it took nothing while others starved
	Absent              // it was away for longer than the log reaches
	TooLarge            // for the peer
	Expired             // at a bound of the store
	Damaged             // in the store
)

// skipsAfter returns the skips that end after seq.
func (p *Place) skipsAfter(seq int64) []*skip {
	return p.skips[sort.Search(len(p.skips), func(i int) bool { return seq < p.skips[i].to || p.skips[i].open }):]
}

// skipAt returns the skip that the message after seq is in, if any.
func (p *Place) skipAt(seq int64) *skip {
	if later := p.skipsAfter(seq); len(later) > 0 && later[0].from <= seq {
		return later[0]
	}
	return nil
}

// lifted returns the open skip that the peer is in, if any.
func (p *Place) lifted() *skip {
	if s := p.skipAt(p.at); s != nil && s.open {
		return s
	}
	return nil
}

// after returns the values that follow seq.
func (s *skip) after(seq int64) []lastValue {
	_, later := cutAt(s.values, seq)
	return later
}

// tell begins a skip on the present link, whose sieves decide which of the rest of its values are sent.
func (p *Place) tell(s *skip) {
	if s.told = true; !p.selective() && len(s.hidden) == 0 {
		return
	}
	var rest, hidden []lastValue
	s.values, rest = cutAt(s.values, p.at)
	s.hidden, hidden = cutAt(s.hidden, p.at)
	if rest = slices.Concat(rest, hidden); len(hidden) > 0 {
		slices.SortFunc(rest, bySeq)
	}
	for _, v := range rest {
		if p.sel.passes(v.frame[wire.Head:]) {
			s.values = append(s.values, v)
		} else {
			s.hidden = append(s.hidden, v)
		}
	}
}

// carried counts the peer's messages after from, up to to.
func (p *Place) carried(from, to int64) int64 {
	n := max(0, to-from) - p.unwanted(from, to)
	for _, s := range p.skipsAfter(from) {
		lo, hi := max(from, s.from), min(to, s.to)
		if s.open {
			hi = to
		}
		if lo < hi {
			n -= hi - lo - p.unwanted(lo, hi) - int64(len(s.after(lo))-len(s.after(hi)))
		}
	}
	return n
}

// seek makes the message after seq the peer's next, or a skip if the log lacks it.
func (p *Place) seek(seq int64) {
	p.at = seq
	s := p.skipAt(seq)
	if s != nil {
		seq = s.to
	}
	switch log := &p.o.log; {
	case s != nil && s.open:
		p.leaveLog()
	case seq >= log.Start():
		if p.own != nil {
			p.leaveLog()
		}
		log.Seek(&p.cursor, seq)
	case p.o.store != nil:
		p.replay(seq)
	default:
		if o := p.o; o.cfg.Strict || len(o.places) == 1 && o.floor < log.Start() {
			o.untaken.add(log.Start()-seq, 0, ErrPeerLeft)
		}
		p.lift(Absent, log.End.Seq)
	}
}

func (p *Place) leaveLog() {
	p.unpick()
	if p.log().Lift(&p.cursor); p.own != nil {
		p.own.Close()
		p.own, p.o.replaying = nil, p.o.replaying-1
	}
	p.o.quick = 0
}

func (p *Place) counter(why Why) *int64 {
	if why == Lagged {
		return &p.counts.Dropped
	}
	return &p.counts.Lost
}

// lift takes the peer off the log until it rejoins. It books and returns the
// messages up to seq that it had not been sent.
func (p *Place) lift(why Why, seq int64) (unsent int64) {
	unsent = p.carried(p.at, seq)
	*p.counter(why) += unsent
	p.skips = slices.DeleteFunc(p.skips, func(s *skip) bool {
		if s.open && s.why == Lagged {
			p.counts.Dropped += p.o.log.End.Seq - s.to
			seq = p.o.log.End.Seq
		} else if s.open {
			seq = s.to // its books end there
		}
		return s.from >= p.at
	})
	if s := p.skipAt(p.at); s != nil {
		s.to, s.open = p.at, false
		s.values, _ = cutAt(s.values, p.at)
		s.hidden, _ = cutAt(s.hidden, p.at)
	}
	p.skips = append(p.skips, &skip{from: p.at, to: max(p.at, seq), why: why, open: true})
	if p.leaveLog(); p.track != nil {
		p.o.log.Unpin(&p.track.pin)
	}
	return unsent
}

// rejoin puts the peer back on the log, and ends its open skip there.
func (p *Place) rejoin(s *skip, largest int) {
	o := p.o
	to := o.joinPoint()
	if s.why == Absent && !o.cfg.Strict && !o.cfg.Drop {
		to = o.log.Start()
	}
	to = max(to, s.from)
	*p.counter(s.why) += to - s.to
	s.to, s.open, s.values = to, false, o.retained.between(s.from, to, largest)
	p.seek(p.at)
}

// addSkip puts a skip at the peer's position.
func (p *Place) addSkip(s *skip) {
	p.skips = slices.Insert(p.skips, len(p.skips)-len(p.skipsAfter(s.from)), s)
	p.seek(p.at)
}

// nextValues returns the next of a skip's values, and passes the skip after its last.
func (p *Place) nextValues(s *skip, head, size int) Item {
	var it Item
	values := s.after(p.at)
	if len(values) > 0 {
		it.Step, it.Run = Write, pack(values, head, size)
	}
	if it.Run.Count == len(values) {
		p.seek(s.to)
	} else {
		p.at = values[it.Run.Count-1].seq
	}
	return it
}
