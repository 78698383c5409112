package outbox

import (
	"slices"
	"time"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/segment"
)

// A router looks each new message up once, for all selective places together, and wakes
// only those that want it. The others are moved on now and then, all at once.
type router struct {
	places  map[*Place]struct{} // the selective ones with a link
	indexes []*index            // one for each format in use
	at      segment.Position    // how far it has come
	sweptAt int64               // the last message at the last sweep
	askAt   int64               // where in the log receipts are next asked for
	timer   *time.Timer         // runs while peers may not know how far they have come
}

type index struct {
	filter.Index[*Place]
	format filter.Format
}

// enter indexes a place by its narrower patterns, and leave is the reverse. Both go with
// a change of which those are.
func (r *router) enter(p *Place) {
	if sieve := p.sel.narrower(); sieve != nil {
		if len(r.places) == 0 {
			r.places, r.at = map[*Place]struct{}{}, p.o.log.End
			r.askAt = r.at.Bytes + int64(p.o.cfg.Resume/4)
		}
		r.places[p], p.o.quick = struct{}{}, 0
		r.edit(p, sieve.Format, sieve.All(), nil)
	}
}

func (r *router) leave(p *Place) {
	if sieve := p.sel.narrower(); sieve != nil {
		delete(r.places, p)
		r.edit(p, sieve.Format, nil, sieve.All())
	}
}

func (r *router) edit(p *Place, format filter.Format, added, removed []filter.Pattern) {
	i := slices.IndexFunc(r.indexes, func(x *index) bool { return x.format == format })
	if i < 0 {
		i, r.indexes = len(r.indexes), append(r.indexes, &index{format: format})
	}
	for _, pattern := range removed {
		r.indexes[i].Remove(pattern, p)
	}
	for _, pattern := range added {
		r.indexes[i].Add(pattern, p)
	}
	if r.indexes[i].Empty() {
		r.indexes = slices.Delete(r.indexes, i, i+1)
	}
}

// route gives the messages that it has not yet seen to the places that want them.
func (o *Outbox) route() {
	r := &o.router
	if start := o.log.Start(); r.at.Seq < start { // no routed place was on the log
		r.at = o.log.Locate(start)
	}
	var body []byte
	offer := func(places []*Place) bool {
		for _, p := range places {
			if s := &p.sel; s.routed && s.lastPick() <= r.at.Seq && (s.wishes == nil || s.permit.Passes(body)) {
				p.offerPick(r.at, body)
			}
		}
		return false
	}
	if r.at.Seq == o.log.End.Seq {
		return
	}
	for r.at.Seq < o.log.End.Seq {
		for body = range o.log.From(r.at).Bodies() {
			for _, x := range r.indexes {
				x.Match(body, x.format.Find(body), offer)
			}
			r.at = r.at.Past(body)
		}
	}
	if o.tellLater(); o.log.End.Bytes >= r.askAt && o.store == nil { // so that the pins stay within their bound
		r.askAt = o.log.End.Bytes + int64(o.cfg.Resume/4)
		for p := range r.places {
			if p.track != nil && p.track.Received < min(p.at, p.sel.lastPick()) {
				p.sel.ask = true
				p.bell.Ring()
			}
		}
	}
}

// tellLater makes sure that peers hear of the messages that they have been moved past, or their
// pins and the floor would never move. It waits a millisecond for each peer, from 20 ms to
// a second, so that a crowd costs about as much as a few.
func (o *Outbox) tellLater() {
	r := &o.router
	if r.timer == nil {
		delay := min(max(time.Duration(len(r.places))*time.Millisecond, 20*time.Millisecond), time.Second)
		r.timer = time.AfterFunc(delay, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			r.timer = nil
			for p := range r.places {
				p.sel.due = true
				p.bell.Ring()
			}
		})
	}
}

// sweep moves the cursors past what their peers don't want, so that only those who
// really lag hold the log. It reports whether there was news to move past.
func (o *Outbox) sweep() bool {
	r := &o.router
	if len(r.places) == 0 || r.sweptAt == o.log.End.Seq {
		return false
	}
	r.sweptAt = o.log.End.Seq
	o.release()
	for p := range r.places {
		p.glide()
	}
	return true
}
