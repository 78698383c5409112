package outbox

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/store"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// With a store, the log has only what is on disk already, and is merely the quick way
// to its newest part. So nobody is waited for, nothing is pinned, and no place loses
// anything by leaving. This file has what passes between the outbox and its store;
// replay.go has the places that read from disk.

// restore takes up where the store's last publisher has stopped.
func (o *Outbox) restore() error {
	state := o.store.State
	o.log.Begin(state.Last)
	o.floor, o.breaks, o.breakCount, o.breaksTaken = state.Taken, slices.Clone(state.Breaks), state.BreaksMade, state.BreaksTaken
	o.names, o.namesLost = map[string]store.Name{}, state.NamesLost
	for _, n := range state.Names {
		o.names[string(n.Name)] = n
	}
	if o.retained == nil {
		return nil
	}
	for rest := o.store.Values.Frames; len(rest) > 0; {
		seq := wire.Number(rest)
		var body []byte
		body, rest = wire.Cut(rest, wire.NumberedHead)
		o.retainBody(body, seq)
	}
	for m, err := range o.store.Messages(o.store.Values.Last) {
		if err != nil {
			return err
		}
		o.retainBody(m.Body, m.Seq)
	}
	return nil
}

func (o *Outbox) retainBody(body []byte, seq int64) {
	topic, payload := o.cfg.Format.Split(body)
	prefix := wire.Prefix{Text: o.topics.Of(topic), Sep: o.cfg.Format.Sep, HasSep: topic != nil}
	o.count(&o.totals.Evicted, o.retained.record(prefix, payload, seq), Evicted)
}

// Adopt appends a run that the store has just written, without a copy.
func (o *Outbox) Adopt(run wire.Run) {
	o.mu.Lock()
	defer o.unlock()
	if seq := o.log.End.Seq; o.retained != nil {
		for body := range run.Bodies() {
			seq++
			o.retainBody(body, seq)
		}
	}
	for o.log.Adopt(run); o.log.Lag() >= int64(max(o.cfg.Resume, 1)); {
		if o.sweep() {
			continue
		}
		for _, p := range o.slowest() {
			p.replay(p.cursor.At.Seq)
		}
	}
	if len(o.router.places) > 0 {
		o.pace()
	}
	if o.watch.following > 0 {
		o.moved.Broadcast()
	}
	if len(o.sleepers) > 0 {
		o.wake()
	}
}

// Marks returns what the store must know of the peers.
func (o *Outbox) Marks() store.Marks {
	o.mu.Lock()
	defer o.mu.Unlock()
	for p := range o.places {
		p.noteName()
	}
	names := slices.SortedFunc(maps.Values(o.names), func(a, b store.Name) int {
		return cmp.Or(cmp.Compare(b.Taken, a.Taken), slices.Compare(a.Name, b.Name))
	})
	for _, n := range names[min(len(names), o.cfg.Names):] { // those that are furthest behind
		if delete(o.names, string(n.Name)); n.Taken >= o.expired() {
			o.namesLost = o.log.End.Seq
		}
	}
	return store.Marks{
		Last: o.log.End.Seq, Taken: o.floor, Names: names[:len(o.names)], NamesLost: o.namesLost,
		Breaks: slices.Clone(o.breaks), BreaksMade: o.breakCount, BreaksTaken: o.breaksTaken,
	}
}

func (p *Place) noteName() {
	if t := p.track; t != nil && t.Name != "" {
		p.o.names[t.Name] = store.Name{Name: []byte(t.Name), Joined: p.first, Taken: p.taken, Breaks: t.breaks}
	}
}

// Values returns the retained messages.
func (o *Outbox) Values() store.Values {
	o.mu.Lock()
	v := store.Values{Last: o.log.End.Seq}
	values := o.retained.between(0, v.Last, wire.MaxSize)
	o.mu.Unlock()
	if len(values) > 0 {
		size := 0
		for _, value := range values {
			size += wire.NumberedHead - wire.Head + len(value.frame)
		}
		v.Frames = pack(values, wire.NumberedHead, size).Data
	}
	return v
}

// oldest is the message before the first that can still be sent.
func (o *Outbox) oldest() int64 {
	if o.store == nil {
		return o.log.Start()
	}
	return min(o.expired(), o.log.Start())
}

// expired is the last message that has gone from the store.
func (o *Outbox) expired() int64 {
	before, _ := o.store.Span()
	return min(before, o.log.End.Seq)
}

// retire closes the books of a place whose messages stay in the store.
func (p *Place) retire() {
	p.noteName()
	p.leaveLog()
	p.close()
}

// reads reports whether a subscriber in another process is being sent the stream.
func (p *Place) reads() bool { return !p.away() && (p.track == nil || !p.track.Local) }
