package inbox

import (
	"sync"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Patterns are normally applied as a message is handed out. While a source is
// behind they are also applied as it arrives, so that unwanted messages take no
// room. What is left of a run gets frames that carry their numbers.

// smallRun is where a run's own entry costs more than a copy.
const smallRun = 4 * entryCost

// sift returns e without its unwanted messages, and in numbered frames if it is small.
func (s *Source[P]) sift(e entry) entry {
	in := s.in
	if e.sifted = true; len(e.Data) >= smallRun && in.sieve.WantsAll() {
		return e
	}
	w := walk{seq: e.seq, run: e.Data, head: e.Head, step: s.step, last: e.highest()}
	scratch := cardPool.Get().(*[]card)
	defer cardPool.Put(scratch)
	*scratch = w.sort(&in.sieve, *scratch, e.Count, len(e.Data))
	if w.torn || int(w.end) < len(e.Data) || w.unwanted == 0 && len(e.Data) >= smallRun {
		return e
	}
	s.counts.Filtered += int64(w.unwanted)
	in.totals.Filtered += int64(w.unwanted)
	defer e.Buf.Release()
	kept, size := entry{last: e.last, aside: e.aside, sifted: true}, 0
	for _, c := range *scratch {
		size += wire.NumberedHead + int(c.End-c.Start)
	}
	if size > 0 {
		kept.Run = wire.NewRun(size)
		kept.Head = wire.NumberedHead
	}
	for _, c := range *scratch {
		kept.AddNumbered(c.seq, wire.Prefix{}, e.Data[c.Start:c.End])
	}
	return kept
}

var cardPool = sync.Pool{New: func() any { return new([]card) }}

// siftQueue sifts what arrived before the source fell behind, but for a run that
// is being handed out. With again, it also sifts what earlier patterns have passed.
func (s *Source[P]) siftQueue(again bool) {
	if s.in.sieve.WantsAll() {
		return
	}
	kept := s.queue[:0]
	for i, e := range s.queue {
		if e.gap == nil && (again || !e.sifted) && (i > 0 || s.in.from != s) {
			size := len(e.Data)
			if e = s.sift(e); len(e.Data) == 0 {
				s.charge(-entryCost - size)
				continue
			}
			s.charge(len(e.Data) - size)
		}
		kept = append(kept, e)
	}
	clear(s.queue[len(kept):])
	s.queue = kept
	s.retire()
}

// merge adds a small sifted run to the last entry, and reports whether it could.
func (s *Source[P]) merge(e entry) bool {
	last := len(s.queue) - 1
	if !e.sifted || e.aside || e.Head != wire.NumberedHead || len(e.Data) > 2*smallRun || last < 1 {
		return false
	}
	tail := &s.queue[last]
	size := len(tail.Data) + len(e.Data)
	if !tail.sifted || tail.aside || tail.Head != wire.NumberedHead || size > turn {
		return false
	}
	if !tail.grown || size > cap(tail.Data) {
		grown := wire.NewBuffer(size)
		tail.Data = append(grown.B[:0], tail.Data...)
		tail.Buf.Release()
		tail.Buf, tail.grown = grown, true
	}
	tail.Data, tail.Count, tail.last = append(tail.Data, e.Data...), tail.Count+e.Count, e.last
	s.charge(len(e.Data))
	e.Buf.Release()
	return true
}
