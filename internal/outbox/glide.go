package outbox

import (
	"math"
	"sort"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// This file has how a selective place moves along the log.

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
	p.o.tellLater()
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
		if !p.sel.routed {
			p.bell.Ring() // it has just left a skip, and has yet to scan
		}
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
		run.AddNumbered(k.Seq+1, wire.Prefix{}, log.Take(&p.cursor, k.Position, k.size))
	}
	p.at = p.cursor.At.Seq
	if p.at == stop {
		p.seek(p.at)
	}
	return run, 0
}

// picksPerWrite bounds a run of them.
const picksPerWrite = 128 << 10
