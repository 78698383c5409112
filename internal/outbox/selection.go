package outbox

import (
	"cmp"
	"math"
	"sort"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/segment"
	"github.com/mangrove-sp/mangrove/internal/wire"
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
	until  segment.Position
	routed bool // until is where the router is

	untold bool // the place has passed messages, and its peer doesn't know
	due    bool // it is to be told, even if nothing else is to be sent
}

// A pick is the position before a wanted message, and the size of its body.
type pick struct {
	segment.Position
	size int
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
	if from, to = max(from, s.from), min(to, p.horizon().Seq); from >= to {
		return 0
	}
	return to - from - int64(len(s.after(from))-len(s.after(to)))
}

// unpick forgets what is known of the messages still to be sent.
func (p *Place) unpick() {
	s := &p.sel
	s.picks, s.until, s.routed = s.picks[:len(s.picks)-len(s.after(p.at))], segment.Position{Seq: min(p.at, p.horizon().Seq)}, false
}

// setSieves applies to all that the place has not passed.
func (p *Place) setSieves(permit, wishes *filter.Sieve) {
	s := &p.sel
	if p.unpick(); !p.selective() && s.until.Seq < p.at { // it has been sent all since then
		s.picks, s.from = nil, p.at
	}
	p.o.router.leave(p)
	s.permit, s.wishes = permit, wishes
	if p.o.router.enter(p); p.selective() {
		p.rouse()
	}
}

// addPick adds one, unless the place has its share of the memory for them. Those that
// have been sent give way, and the books then count the unwanted among them too.
func (p *Place) addPick(at segment.Position, body []byte) bool {
	const together, fewest, most = 1 << 21, 1 << 10, 1 << 16
	s := &p.sel
	if n := len(s.picks); n >= fewest && (n >= most || n*len(p.o.router.places) >= together) {
		sent := n - len(s.after(p.at))
		if sent == 0 {
			s.until, s.routed = at, false
			return false
		}
		s.forget(s.picks[sent/2].Seq + 1)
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

// scanAtOnce bounds the time for which a scan holds the lock. It exceeds the usual send
// buffer, so that a place is routed again even if its publisher is faster.
const scanAtOnce = 2 << 20

// scan looks for the picks that the router has not found.
func (p *Place) scan() {
	s, log := &p.sel, p.log()
	if p.own == nil {
		p.o.release()
	}
	if s.until.Seq <= p.at {
		s.until = p.cursor.At
	}
	for limit := s.until.Bytes + scanAtOnce; s.until.Seq < log.End.Seq; {
		if s.until.Bytes >= limit {
			p.bell.Ring()
			return
		}
		for body := range log.From(s.until).Bodies() {
			if s.passes(body) && !p.addPick(s.until, body) {
				return
			}
			s.until = s.until.Past(body)
		}
	}
	s.routed = p.own == nil
}

// mayGlide reports whether a selective place is on the log, and knows what its peer
// wants. A tracked one says that before its first receipt.
func (p *Place) mayGlide() bool {
	t := p.track
	return !p.cursor.Off() && (len(p.skips) == 0 || p.skipAt(p.at) == nil) && (t == nil || t.started && !t.heardAt.IsZero())
}

func (p *Place) passUnwanted() {
	if p.selective() && p.mayGlide() {
		if !p.sel.routed {
			p.scan()
		}
		p.glide()
	}
}

// glide moves a selective place on to its next pick, break or skip.
func (p *Place) glide() {
	to := p.horizon()
	if to.Seq <= p.at || !p.mayGlide() {
		return
	}
	if next := p.sel.after(p.at); len(next) > 0 {
		to = next[0].Position
	}
	switch stop := p.nextStop(); {
	case min(stop, to.Seq) <= p.at:
		return
	case stop <= to.Seq:
		p.seek(stop)
	default:
		p.log().Advance(&p.cursor, to)
		p.at = to.Seq
	}
	p.sel.untold = true
}

// nextStop is the message after which the place has to tell of a break or a skip.
func (p *Place) nextStop() int64 {
	stop := int64(math.MaxInt64)
	if p.track != nil {
		stop, _ = p.o.nextBreak(p.track.broke)
	} else if p.o.store != nil {
		stop, _ = p.o.nextBreak(p.guess.broke)
	}
	if later := p.skipsAfter(p.at); len(later) > 0 {
		stop = min(stop, later[0].from)
	}
	return stop
}

// gather copies picks up to the message stop into a run of about size bytes. If the next are
// better sent from the log, being large or in a row, it returns instead the last of those.
// It returns neither if the place is not at a pick.
func (p *Place) gather(stop int64, head, size, largest int) (run wire.Run, direct int64) {
	const inARow, large = 64, 16 << 10
	picks, log := p.sel.after(p.at), p.log()
	if len(picks) == 0 || picks[0].Seq != p.at {
		return run, 0
	}
	row := sort.Search(len(picks), func(i int) bool { return picks[i].Seq != p.at+int64(i) })
	largest = min(largest, large)
	if row >= inARow || picks[0].size > largest {
		return run, min(stop, p.at+int64(row))
	}
	count, bytes := 1, head+picks[0].size
	for ; count < len(picks) && picks[count].Seq < stop && picks[count].size <= largest && bytes+head+picks[count].size <= size; count++ {
		bytes += head + picks[count].size
	}
	run = wire.NewRun(bytes)
	run.Head = head
	for _, k := range picks[:count] {
		run.AddNumbered(k.Seq+1, log.Take(&p.cursor, k.Position, k.size))
	}
	p.at = p.cursor.At.Seq
	if p.at == stop {
		p.seek(p.at)
	}
	return run, 0
}

// picksPerWrite bounds a run of them.
const picksPerWrite = 128 << 10
