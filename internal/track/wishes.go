package track

import (
	"container/list"
	"context"
	"slices"
	"sync"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/inbox"
)

// Wishes are a subscriber's patterns, as far as they concern its publishers: those filter
// by them if AtSource is set, and send retained values for new ones. It is safe for
// concurrent use once its fields are set.
type Wishes[P any] struct {
	Inbox    *inbox.Inbox[P]
	Format   filter.Format
	AtSource bool

	mu      sync.Mutex                    // guards all below, and the views
	version int64                         // counts the changes
	index   *filter.Index[filter.Pattern] // made when a retained value is first to be judged
	changed await.Signal
}

// A View is what one publisher knows of the wishes. It outlasts a link.
type View[P any] struct {
	*Wishes[P]
	source  *inbox.Source[P]
	retains bool

	// Of the present link, once its writer has begun.
	link            *Link[P]
	unsent          map[filter.Pattern]bool // true to add it
	sent, confirmed int64                   // versions
	asking          bool                    // for the first lacks

	lacks     list.List // of *lack, oldest first
	lacked    map[filter.Pattern]*list.Element
	gone      filter.Index[span] // patterns that were removed while there were lacks
	goneCount int
	after     int64 // the last value that has come for the first lacks
}

// View returns one for a new publisher.
func (w *Wishes[P]) View(source *inbox.Source[P]) *View[P] {
	return &View[P]{Wishes: w, source: source, lacked: map[filter.Pattern]*list.Element{}}
}

// Change adds or removes patterns, all or none, and returns the version to Await.
func (w *Wishes[P]) Change(patterns []filter.Pattern, add bool, views []*View[P]) (version int64, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var retaining []*View[P]
	w.Inbox.Edit(func(set *filter.Set) {
		if add && w.AtSource {
			err = set.CheckRoom(patterns)
		}
		if patterns = slices.DeleteFunc(slices.Clone(patterns), func(p filter.Pattern) bool { return set.Has(p) == add }); add && !set.WantsAll() {
			retaining = slices.DeleteFunc(slices.Clone(views), func(v *View[P]) bool { return !v.retains })
		}
	})
	if err != nil || len(patterns) == 0 {
		return w.version, err
	}
	w.version++
	sources := make([]*inbox.Source[P], len(retaining))
	for i, v := range retaining {
		sources[i] = v.source
	}
	received := w.Inbox.Edit(func(set *filter.Set) {
		patterns = slices.DeleteFunc(patterns, func(p filter.Pattern) bool { return !w.apply(set, p, add) })
	}, sources...)
	for i, v := range retaining {
		v.lack(patterns, received[i])
	}
	for _, v := range views {
		v.note(patterns, add)
	}
	return w.version, nil
}

// apply reports whether it has changed the set.
func (w *Wishes[P]) apply(set *filter.Set, p filter.Pattern, add bool) bool {
	change, index := set.Remove, w.index.Remove
	if add {
		change, index = set.Add, w.index.Add
	}
	changed := change(p)
	if changed && w.index != nil {
		index(p, p)
	}
	return changed
}

func (w *Wishes[P]) all() (patterns []filter.Pattern) {
	w.Inbox.Edit(func(set *filter.Set) { patterns = set.All() })
	return patterns
}

func (v *View[P]) note(patterns []filter.Pattern, add bool) {
	for _, p := range patterns {
		if !add {
			v.drop(p)
		}
		if _, undone := v.unsent[p]; undone {
			delete(v.unsent, p)
		} else if v.unsent != nil {
			v.unsent[p] = add
		}
	}
	if v.link != nil {
		v.link.Bell.Ring()
	}
}

// Await waits until the publishers that filter have a version, or have lost their links.
// A link that starts later is sent the patterns before it is given any credit.
func (w *Wishes[P]) Await(ctx context.Context, version int64, views []*View[P]) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, v := range views {
		for w.AtSource && v.link != nil && v.confirmed < version {
			if err := w.changed.Wait(ctx, &w.mu); err != nil {
				return err
			}
		}
	}
	return nil
}

// news returns the frames that a link's writer has to send before all else.
func (v *View[P]) news(l *Link[P]) (frames []frame) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.link == nil {
		if v.link, v.retains, v.sent, v.confirmed, v.asking = l, l.Retains, -1, -1, false; v.AtSource {
			v.unsent = map[filter.Pattern]bool{}
			for _, p := range v.all() {
				v.unsent[p] = true
			}
		}
	}
	if v.AtSource && v.sent < v.version {
		frames, v.sent, v.unsent = wishFrames(v.Format, v.unsent, v.version), v.version, map[filter.Pattern]bool{}
	}
	if !v.asking {
		frames = append(frames, v.ask()...)
	}
	return frames
}

// confirm hears that the publisher has filtered by a version since the message seq.
func (v *View[P]) confirm(version, seq int64) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.AtSource || v.link == nil || version > v.sent {
		return Violation("it confirms patterns that it was not sent")
	}
	v.confirmed = version
	for e := v.lacks.Back(); e != nil && lackOf(e).since == unknown; e = e.Prev() {
		if lackOf(e).version <= version {
			lackOf(e).since = seq
		}
	}
	v.changed.Broadcast()
	v.link.Bell.Ring()
	return nil
}

// unlink follows the end of a link.
func (v *View[P]) unlink() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.link, v.unsent, v.asking = nil, nil, false
	v.changed.Broadcast()
}
