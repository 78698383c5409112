package outbox

import (
	"slices"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// This file has what a tracked subscriber can ask of its place.

// Wish changes the patterns by which the place selects messages, and confirms that with
// this version. It fails at the limits on patterns, and the link must then end.
func (p *Place) Wish(format filter.Format, added, removed []filter.Pattern, version int64) error {
	o, s := p.o, &p.sel
	o.mu.Lock()
	defer o.mu.Unlock()
	if p.closed {
		return nil
	} else if s.wishes == nil {
		p.setSieves(s.permit, &filter.Sieve{Format: format})
	}
	o.router.edit(p, s.wishes.Format, nil, slices.DeleteFunc(removed, func(old filter.Pattern) bool { return !s.wishes.Remove(old) }))
	if err := s.wishes.CheckRoom(added); err != nil {
		return err
	}
	o.router.edit(p, s.wishes.Format, slices.DeleteFunc(added, func(fresh filter.Pattern) bool { return !s.wishes.Add(fresh) }), nil)
	if p.unpick(); p.skipAt(p.at) != nil { // the rest of its values are chosen again
		p.skipAt(p.at).told = false
	}
	p.track.version, p.track.wishedAt, p.track.wished = version, p.at, true
	p.rouse()
	return nil
}

// Recall sends the retained values after one message, up to another, that match
// some patterns. They go before all else, so that no newer message overtakes them.
func (p *Place) Recall(format filter.Format, patterns []filter.Pattern, after, upTo int64) {
	o, t := p.o, p.track
	sieve := filter.NewSieve(format, patterns)
	keep := func(v *value) bool {
		body := v.frame[wire.Head:]
		return len(body) <= t.MaxSize && sieve.Passes(body) && p.sel.permit.Passes(body)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if format == o.cfg.Format && !slices.ContainsFunc(patterns, func(p filter.Pattern) bool { return p.Prefix || p.Wild }) {
		t.recalled = o.retained.of(sieve.All(), after, upTo, keep)
	} else {
		t.recalled = o.retained.where(after, upTo, keep)
	}
	t.recalling = true
	p.rouse()
}

func (p *Place) nextRecalled() Item {
	t, it := p.track, Item{Step: Recalled}
	if len(t.recalled) > 0 {
		if t.spent >= t.credit {
			return Item{Starved: true}
		}
		it.Run = pack(t.recalled, wire.NumberedHead, min(valuesPerWrite, t.MaxSize))
		t.recalled, t.spent = t.recalled[it.Run.Count:], t.spent+int64(len(it.Run.Data))
	}
	if it.More = len(t.recalled) > 0; !it.More {
		t.recalled, t.recalling = nil, false
	}
	return it
}

// nextSelected is nextTracked with word of the messages that the place has passed.
func (p *Place) nextSelected() Item {
	s, at := &p.sel, p.at
	it := p.nextTracked()
	switch {
	case !s.untold, it.Step == Picked:
	case it.Step == Wait && !s.due:
		return it
	case it.Step == Wait, it.Step >= fetch:
		it = Item{Step: Picked, A: at}
	default:
		it.Passed = at
	}
	s.untold, s.due = false, false
	return it
}
