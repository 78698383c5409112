package track

import (
	"container/list"
	"math"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A lack is a pattern that was added in mid-stream, and whose retained values have yet
// to come. They are asked for a frame of patterns at a time.
type lack struct {
	pattern filter.Pattern
	version int64
	since   int64 // the stream has brought all that it matches after this message
	asked   bool
}

// unknown is a lack's since until a publisher that filters has confirmed the pattern.
const unknown = -1

func lackOf(e *list.Element) *lack { return e.Value.(*lack) }

func (v *View[P]) lack(patterns []filter.Pattern, since int64) {
	if v.AtSource {
		since = unknown
	}
	for _, p := range patterns {
		v.lacked[p] = v.lacks.PushBack(&lack{pattern: p, version: v.version, since: since})
	}
}

func (v *View[P]) settle(e *list.Element) {
	if delete(v.lacked, v.lacks.Remove(e).(*lack).pattern); v.lacks.Len() == 0 {
		v.gone, v.goneCount = filter.Index[span]{}, 0
	}
}

// A span is the versions from which and until which a pattern has held. from is 0 if its values had come.
type span struct{ from, to int64 }

// drop follows the removal of a pattern. Beyond a bound on remembering those, a value may come twice.
func (v *View[P]) drop(p filter.Pattern) {
	held, e := span{to: v.version}, v.lacked[p]
	if e != nil {
		held.from = lackOf(e).version
		v.settle(e)
	}
	if v.lacks.Len() > 0 && v.goneCount < filter.MaxPatterns {
		v.gone.Add(p, held)
		v.goneCount++
	}
}

// ask returns the request for the first lacks, if there are any. After a broken link it
// asks for the same ones again, from where their values have stopped.
func (v *View[P]) ask() []frame {
	first := v.lacks.Front()
	if first == nil || lackOf(first).since == unknown {
		return nil
	}
	again, since := lackOf(first).asked, lackOf(first).since
	if !again {
		v.after = 0
	}
	f := patternFrame(kindRecall, v.Format, v.after, since)
	for e := first; e != nil && lackOf(e).since == since && lackOf(e).asked == again; e = e.Next() {
		p := lackOf(e).pattern
		if p.CheckSize() != nil { // the values that this brings too many of are dropped here
			p = filter.Pattern{Text: p.Cover().Text[:min(len(p.Cover().Text), filter.MaxLength)], Prefix: true}
		}
		if !f.addPattern(p, true) {
			break
		}
		lackOf(e).asked = true
	}
	v.asking = true
	return []frame{f}
}

// recalled hands out those of the values that no older pattern has brought.
func (v *View[P]) recalled(values wire.Run, more bool) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.asking {
		return Violation("it sends retained values that nobody has asked for")
	}
	fresh := wire.NewRun(len(values.Data))
	fresh.Head = wire.NumberedHead
	for rest := values.Data; len(rest) > 0; {
		var body []byte
		v.after = wire.Number(rest)
		if body, rest = wire.Cut(rest, wire.NumberedHead); v.isFresh(body) {
			fresh.AddNumbered(v.after, wire.Prefix{}, body)
		}
	}
	v.source.Aside(fresh, len(values.Data)-len(fresh.Data))
	for e := v.lacks.Front(); !more && e != nil && lackOf(e).asked; e = v.lacks.Front() {
		v.settle(e)
	}
	v.asking = more
	v.link.Bell.Ring()
	return nil
}

// isFresh reports whether a value is asked for, and no pattern had brought it when that was added.
func (v *View[P]) isFresh(body []byte) bool {
	if v.index == nil {
		v.index = new(filter.Index[filter.Pattern])
		for _, p := range v.all() {
			v.index.Add(p, p)
		}
	}
	separator, asked := v.Format.Find(body), int64(math.MaxInt64) // the first version that has
	older := v.index.Match(body, separator, func(patterns []filter.Pattern) bool {
		for _, p := range patterns {
			if e := v.lacked[p]; e == nil {
				return true
			} else if lackOf(e).asked {
				asked = min(asked, lackOf(e).version)
			}
		}
		return false
	})
	if older || asked == math.MaxInt64 {
		return false
	}
	// Patterns that are gone may have held the topic without a break since its value came.
	reachesBack := func(spans []span) bool {
		i := slices.IndexFunc(spans, func(s span) bool { return s.from < asked && asked < s.to })
		if i >= 0 {
			asked = spans[i].from
		}
		return i >= 0
	}
	for v.gone.Match(body, separator, reachesBack) {
		continue
	}
	return asked > 0
}
