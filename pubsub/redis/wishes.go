package redis

import (
	"strings"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// bare is always wanted: a prefix can match a message that has no topic by its
// payload, which only the subscriber's own filter can tell. Nothing covers it,
// since in Redis not even * matches the empty name.
var bare = pubsub.Pattern{}

type patternSet = map[pubsub.Pattern]bool

func inSet(p pubsub.Pattern) filter.Pattern { return filter.Pattern{Text: p.Text, Prefix: p.Prefix} }

// wishes works out what to ask of the server. Redis sends a copy for each pattern
// that matches, so it is given only those that no other covers. It is not safe
// for concurrent use.
type wishes struct {
	wanted  patternSet // false for one that this connection was refused
	usable  filter.Set // those that are true in wanted
	given   patternSet // to this connection
	pending patternSet // those in which wanted and given may disagree
}

func newWishes() wishes {
	return wishes{wanted: patternSet{}, given: patternSet{}, pending: patternSet{}}
}

// restart begins a connection, on which refused patterns get another try.
func (w *wishes) restart() {
	clear(w.given)
	for p := range w.wanted {
		w.wanted[p], w.pending[p] = true, true
		w.usable.Add(inSet(p))
	}
}

func (w *wishes) add(p pubsub.Pattern) {
	w.wanted[p] = true
	w.usable.Add(inSet(p))
	w.touch(p)
}

func (w *wishes) remove(p pubsub.Pattern) {
	delete(w.wanted, p)
	w.usable.Remove(inSet(p))
	w.touch(p)
}

// suspend does without p until the next connection.
func (w *wishes) suspend(p pubsub.Pattern) {
	w.remove(p)
	w.wanted[p] = false
}

func (w *wishes) touch(p pubsub.Pattern) {
	if w.pending[p] = true; p.Prefix {
		for other := range w.wanted {
			if strings.HasPrefix(other.Text, p.Text) {
				w.pending[other] = true
			}
		}
	}
}

func (w *wishes) needs(p pubsub.Pattern) bool {
	cover := w.usable.ShortestPrefix([]byte(p.Text))
	return w.wanted[p] && (cover < 0 || p.Prefix && cover == len(p.Text) || p == bare)
}

// next returns requests that bring the server closer, or none once it is there.
// Nothing is taken away until all that replaces it is in force.
func (w *wishes) next() []request {
	var adds, removals []request
	for p := range w.pending {
		switch needed := w.needs(p); {
		case needed == w.given[p]:
			delete(w.pending, p)
		case needed:
			if adds = append(adds, request{p, true}); len(adds) == maxRequests {
				return adds
			}
		case len(removals) < maxRequests:
			removals = append(removals, request{p, false})
		}
	}
	if len(adds) > 0 {
		return adds
	}
	return removals
}

// done records that the server has carried out a request.
func (w *wishes) done(r request) {
	if w.pending[r.Pattern] = true; r.add {
		w.given[r.Pattern] = true
	} else {
		delete(w.given, r.Pattern)
	}
}
