package outbox

// A Start is where a new subscriber asks to begin. Its numbers are part of the wire format.
type Start struct {
	Kind StartKind
	N    int64
}

// A StartKind says what a Start's number means.
type StartKind int64

// The kinds.
const (
	Now    StartKind = iota // or at the backlog
	Oldest                  // that the store has
	After                   // the message N
	Since                   // N microseconds after 1970
	// Unbroken is Now for a peer that has had a predecessor. It is met only if the
	// stream has waited for it.
	Unbroken
	Fork // After, for a peer that has had more from a store that has since gone back
	// Unmet is After, for a Start that has turned out to be older than the store.
	Unmet
)

// Resolve turns a time into a number. It may read the disk, so it goes before Track.
func (o *Outbox) Resolve(start Start) (Start, error) {
	if start.Kind != Since {
		return start, nil
	}
	seq, kept, err := o.store.Before(min(start.N, 1<<53) * 1000)
	if seq = min(seq, o.Last()); !kept {
		return Start{Unmet, seq}, err
	}
	return Start{After, seq}, err
}

// startOf returns the message after which a new peer's share begins, and whether
// that is what it has asked for. What has gone from the store is told when it gets there.
func (o *Outbox) startOf(terms Terms) (first int64, met bool) {
	start, now := terms.Start, o.joinPoint()
	switch {
	case start.Kind == Unbroken:
		return now, o.cfg.Backlog || now == 0
	case o.store == nil:
		return now, start.Kind == Now
	case terms.Name != "" && o.namesLost > o.expired(): // it may have had a place
		return o.expired(), false
	case start.Kind == Oldest:
		return o.expired(), true
	case (start.Kind == After || start.Kind == Unmet) && start.N <= o.log.End.Seq:
		return start.N, start.Kind == After
	}
	return now, start.Kind == Now
}

// placeOf makes the place of a tracked peer that has none in memory.
func (o *Outbox) placeOf(terms Terms) (p *Place) {
	o.forgetFloor()
	t := new(tracking)
	name, named := o.names[terms.Name]
	switch {
	case terms.Known && o.store != nil:
		p = o.newPlace(terms.First, terms.Received)
		t.breaks = o.breaksUpTo(terms.Breaks, terms.Taken)
	case terms.Known: // it has come back too late for its place
		if p = o.newPlace(terms.Taken, terms.Received); o.cfg.Backlog && !o.cfg.Strict {
			p.first = terms.First // the floor may not have heard of all that it has taken since then
		}
		if t.breaks = o.breaksBefore(p.at, true); o.cfg.Strict {
			p.lift(Absent, p.at)
		}
	case terms.Start.Kind == Fork && o.store != nil:
		at := min(terms.Start.N, o.log.End.Seq)
		p, t.breaks = o.newPlace(min(terms.First, at), at), o.breaksBefore(at, false)
	case named:
		p, t.breaks = o.newPlace(name.Joined, name.Taken), name.Breaks
	default:
		first, met := o.startOf(terms)
		p, t.unmet = o.newcomer(first), !met
		t.breaks = o.breaksBefore(first, false)
	}
	// After a kill the floor can be lower than it was, and this peer must still raise it.
	if o.store != nil && o.cfg.Backlog && len(p.skips) == 0 && p.first <= max(o.floor, o.expired()) {
		p.first = 0
	}
	// What has gone from the store may still be in memory, but only for those who were reading it.
	if from := max(p.at, p.first); o.store != nil && !terms.Known && from < o.expired() {
		p.skips = append(p.skips, p.hole(from, o.expired(), Expired, terms.MaxSize))
	}
	if p.track = t; o.store != nil && terms.Name != "" && (!named || terms.Taken > name.Taken) {
		o.store.Urge() // in a row of short lives, a name would otherwise never move
		t.enrolling = !named
	}
	return p
}
