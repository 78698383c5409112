package outbox

import (
	"fmt"
	"math"
	"time"

	"github.com/mangrove-sp/mangrove/internal/segment"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// This file decides what a tracked link sends next.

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
	case t.wished:
		t.wished = false
		return Item{Step: Wished, A: t.version}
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
	case p.sel.ask:
		p.sel.ask = false
		return Item{Step: Ask, A: p.at}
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
	case !s.told && t.heardAt.IsZero() && (len(s.values)+len(s.hidden) > 0 || s.quiet != nil): // its patterns may be on their way
	case !s.told:
		p.tell(s)
		it = Item{Step: Skip, A: s.to, B: int64(len(s.after(p.at))), Hidden: p.notMissed(s), Why: s.why}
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
