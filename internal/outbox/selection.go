package outbox

import (
	"cmp"
	"math"
	"sort"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/segment"
)

// A selection is the state of a selective place, which is sent only the messages that
// pass its sieves. Those are its picks. The router finds them while the place is near the
// end of the log, and otherwise the place scans for them itself.
type selection struct {
	permit, wishes *filter.Sieve // the publisher's and the peer's; nil passes all

	// The picks are all wanted messages after from, up to until.
	// Those that have been sent stay until they are taken, for the books.
	picks  []pick
	from   int64
	blur   blur // the stretch up to from whose picks have had to give way
	until  segment.Position
	routed bool // until is where the router is

	ask    bool // for a receipt, since its pin is getting old
	untold bool // the place has passed messages, and its peer doesn't know
	due    bool // it is to be told, even if nothing else is to be sent
}

// A pick is the position before a wanted message, and the size of its body.
type pick struct {
	segment.Position
	size int
}

// A blur is a stretch of which only the count of unwanted messages is known.
type blur struct{ from, to, unwanted int64 }

// within returns a part of it, with its share of that count.
func (b blur) within(from, to int64) blur {
	if from, to = max(from, b.from), min(to, b.to); from >= to {
		return blur{}
	}
	return blur{from, to, int64(math.Ceil(float64(to-from) / float64(b.to-b.from) * float64(b.unwanted)))}
}

// narrower returns the sieve that is likely to pass less, or nil if there is none.
func (s *selection) narrower() *filter.Sieve { return cmp.Or(s.wishes, s.permit) }

func (p *Place) selective() bool { return p.sel.narrower() != nil }

func (s *selection) passes(body []byte) bool { return s.wishes.Passes(body) && s.permit.Passes(body) }

// after returns the picks that follow the message seq.
func (s *selection) after(seq int64) []pick {
	return s.picks[sort.Search(len(s.picks), func(i int) bool { return s.picks[i].Seq >= seq }):]
}

// lastPick is the number of the newest, or 0.
func (s *selection) lastPick() int64 {
	if len(s.picks) == 0 {
		return 0
	}
	return s.picks[len(s.picks)-1].Seq + 1
}

// forget drops the picks up to the message seq.
func (s *selection) forget(seq int64) {
	if rest := s.after(seq); len(rest) > 0 {
		s.picks = rest
	} else {
		s.picks = s.picks[:0]
	}
	s.from = max(s.from, seq)
}

// horizon is how far the picks are known.
func (p *Place) horizon() segment.Position {
	if p.sel.routed {
		return p.o.router.at
	}
	return p.sel.until
}

// unwanted counts the messages after from, up to to, that are known not to be picks.
func (p *Place) unwanted(from, to int64) int64 {
	s := &p.sel
	blurred := s.blur.within(from, to).unwanted
	if from, to = max(from, s.from), min(to, p.horizon().Seq); from >= to {
		return blurred
	}
	return blurred + to - from - int64(len(s.after(from))-len(s.after(to)))
}

// unpick forgets what is known of the messages still to be sent.
func (p *Place) unpick() {
	s := &p.sel
	s.picks, s.until, s.routed = s.picks[:len(s.picks)-len(s.after(p.at))], segment.Position{Seq: min(p.at, p.horizon().Seq)}, false
	s.from, s.blur = min(s.from, p.at), s.blur.within(0, p.at)
}

// takeUnwanted counts what a peer that leaves has been moved past as taken, up to its first pick that isn't.
func (p *Place) takeUnwanted() {
	to := p.at
	if next := p.sel.after(p.taken); len(next) > 0 {
		to = next[0].Seq
	}
	if len(p.skips) == 0 && to > p.taken && p.carried(p.taken, to) == 0 {
		p.took(to)
	}
}

// setSieves applies to all that the place has not passed.
func (p *Place) setSieves(permit, wishes *filter.Sieve) {
	s := &p.sel
	if p.unpick(); !p.selective() && s.until.Seq < p.at { // it has been sent all since then
		s.picks, s.from, s.blur = nil, p.at, blur{}
	}
	p.o.router.leave(p)
	s.permit, s.wishes = permit, wishes
	if p.o.router.enter(p); p.selective() {
		p.rouse()
	}
}

// addPick adds one, unless the place has its share of the memory for them. Those that
// have been sent give way, and the books then estimate how they were spread.
func (p *Place) addPick(at segment.Position, body []byte) bool {
	const together, fewest, most = 1 << 21, 1 << 10, 1 << 16
	s := &p.sel
	if n := len(s.picks); n >= fewest && (n >= most || n*len(p.o.router.places) >= together) {
		sent := n - len(s.after(p.at))
		if sent == 0 {
			s.until, s.routed = at, false
			return false
		}
		to := s.picks[sent/2].Seq + 1
		s.blur = blur{p.taken, to, p.unwanted(p.taken, to)}
		s.forget(to)
	}
	s.picks = append(s.picks, pick{at, len(body)})
	return true
}

// offerPick is addPick for the router. With picks waiting, the driver is awake or lacks credit.
func (p *Place) offerPick(at segment.Position, body []byte) {
	if p.sel.lastPick() <= p.at {
		p.bell.Ring()
	}
	p.addPick(at, body)
}
