package inbox

import (
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Patterns are normally applied as a message is handed out. While a source is
// behind they are also applied as it arrives, so that unwanted messages take no
// room. What is left of a run gets frames that carry their numbers.

// smallRun is where a run's own entry costs more than a copy.
const smallRun = 4 * entryCost

// sift returns e without its unwanted messages, and in numbered frames if it is small.
func (s *Source[P]) sift(e entry) entry {
	sieve := &s.in.sieve
	if e.sifted = true; len(e.Data) >= smallRun && sieve.WantsAll() {
		return e
	}
	count, size := 0, 0
	e.Count = 0 // some may have been handed out
	for body := range e.Bodies() {
		if e.Count++; sieve.Wants(body) {
			count, size = count+1, size+wire.NumberedHead+len(body)
		}
	}
	if count == e.Count && len(e.Data) >= smallRun {
		return e
	}
	s.counts.Filtered += int64(e.Count - count)
	s.in.totals.Filtered += int64(e.Count - count)
	defer e.Buf.Release()
	kept := entry{sifted: true}
	if count == 0 {
		return kept
	}
	kept.Run = wire.NewRun(size)
	kept.Head = wire.NumberedHead
	for rest, seq := e.Data, e.seq; len(rest) > 0; {
		if seq += s.step; e.Head == wire.NumberedHead {
			seq = wire.Number(rest)
		}
		var body []byte
		if body, rest = wire.Cut(rest, e.Head); sieve.Wants(body) {
			kept.AddNumbered(seq, body)
		}
	}
	return kept
}

// siftQueue sifts what arrived before the source fell behind, but for a run that
// is being handed out. It is for a program that has stopped receiving.
func (s *Source[P]) siftQueue() {
	if s.in.sieve.WantsAll() {
		return
	}
	kept := s.queue[:0]
	for i, e := range s.queue {
		if e.gap == nil && !e.sifted && (i > 0 || s.in.from != s) {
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
	if !e.sifted || e.Head != wire.NumberedHead || len(e.Data) > 2*smallRun || last < 1 {
		return false
	}
	tail := &s.queue[last]
	size := len(tail.Data) + len(e.Data)
	if !tail.sifted || tail.Head != wire.NumberedHead || size > turn {
		return false
	}
	if !tail.grown || size > cap(tail.Data) {
		grown := wire.NewBuffer(size)
		tail.Data = append(grown.B[:0], tail.Data...)
		tail.Buf.Release()
		tail.Buf, tail.grown = grown, true
	}
	tail.Data, tail.Count = append(tail.Data, e.Data...), tail.Count+e.Count
	s.charge(len(e.Data))
	e.Buf.Release()
	return true
}
