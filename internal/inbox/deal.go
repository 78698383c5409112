package inbox

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/intern"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// The lock is taken once for many messages: they are found, filtered and dealt to
// a hand as cards. The hand claims one card at a time by raising a counter. From
// that the inbox can tell exactly how far the hand has come, and it can take the
// other cards back at any moment, for another receiver or because the patterns change.

const mostCards = 256

// A card is a wanted message.
type card struct {
	intern.Parts
	unwanted uint32
	seq      int64
}

func (c *card) spot() spot { return spot{c.End, c.unwanted, c.seq} }

// A spot lies between two frames of a run.
type spot struct {
	end      uint32 // of the frame before it
	unwanted uint32 // frames since the start of the walk
	seq      int64
}

// A walk goes through the frames of a run. Their lengths are checked again, since
// a peer can change a run that lies in shared memory.
type walk struct {
	spot
	run        []byte
	head       int
	step, last int64 // from one number to the next; that of the run's last frame
	torn       bool
}

// sort fills cards until it has so many, or has passed the offset stop.
func (w *walk) sort(sieve *filter.Sieve, cards []card, most, stop int) []card {
	n, at := 0, int(w.end)
	for cards = slices.Grow(cards[:0], most)[:most]; at < stop && n < len(cards); {
		frame := w.run[at:]
		if w.seq += w.step; w.head != wire.Head && len(frame) >= w.head {
			if w.head == wire.NumberedHead {
				w.seq = wire.Number(frame)
			}
			frame = frame[w.head-wire.Head:]
		}
		if len(frame) < wire.Head {
			break
		}
		size, body := binary.BigEndian.Uint64(frame), frame[wire.Head:]
		if size > uint64(len(body)) {
			break
		}
		start := len(w.run) - len(body)
		at, body = start+int(size), body[:size]
		separator, wanted := sieve.Repeats(body)
		if !wanted {
			separator = sieve.Format.Find(body)
			wanted = sieve.SurelyWants(body, separator) || sieve.Wants(body, separator)
		}
		if wanted {
			c := &cards[n]
			c.Start, c.TopicEnd, c.Payload = uint32(start), uint32(start+max(separator, 0)), uint32(start+separator+1)
			c.End, c.unwanted, c.seq = uint32(at), w.unwanted, w.seq
			n++
		} else {
			w.unwanted++
		}
	}
	w.end = uint32(at)
	counted := w.head != wire.NumberedHead && w.step != 0
	w.torn = at < stop && n < len(cards) || w.seq > w.last || counted && (w.seq == w.last) != (at == len(w.run))
	return cards[:n]
}

var errNoHeader = errors.New("a PAIR1 message is shorter than its header")

// deal gives h new cards, or returns the gap or the error that comes next. It
// releases the lock while it waits. Unless wait is set, it may give none instead.
func (in *Inbox[P]) deal(ctx context.Context, h *Hand[P], wait bool) error {
	for found := false; !found; found = len(h.cards) > 0 {
		if in.recall(); in.at >= in.stop && wait {
			h.release()
		}
		if err := in.fill(ctx, wait); err != nil || in.from == nil {
			return err
		}
		if err := in.sortFor(h, wait); err != nil {
			return err
		}
	}
	if h.asideAt = 0; in.from.queue[0].aside {
		h.asideAt = in.from.queue[0].last + 1
	}
	h.from, h.seq, h.failed = in.from, h.holds(0), false
	h.run, h.label, h.played = in.run, in.from.label, 0
	in.dealt, in.booked = h, 0
	return nil
}

// sortFor finds the next cards of the present turn, and passes what precedes them.
// Unless tell is set, it leaves a gap where it is.
func (in *Inbox[P]) sortFor(h *Hand[P], tell bool) error {
	s := in.from
	in.counted = 0
	w := walk{end: uint32(in.at), seq: in.seq, run: in.run, head: in.head, step: s.step, last: s.queue[0].highest()}
	if h.cards = w.sort(&in.sieve, h.cards, h.quota, in.stop); w.torn {
		s.fail(wire.ErrScribbled)
		return in.passBad(spot{end: uint32(len(in.run)), seq: w.last}, wire.ErrScribbled, tell)
	}
	in.beyond = w.spot
	if header := uint32(in.cfg.Header); header > 0 {
		switch short := slices.IndexFunc(h.cards, func(c card) bool { return c.End-c.Start < header }); {
		case short == 0:
			return in.passBad(h.cards[0].spot(), errNoHeader, tell)
		case short > 0:
			h.cards, in.beyond = h.cards[:short], h.cards[short-1].spot()
		}
		for i := range h.cards {
			h.cards[i].Payload += header
		}
	}
	if len(h.cards) == 0 {
		in.reach(in.beyond)
	}
	return nil
}

func (in *Inbox[P]) passBad(end spot, cause error, tell bool) error {
	if tell {
		in.reach(end)
		in.from.countGap()
	}
	return in.cfg.Gap(in.from.label, cause)
}

// reach moves the present turn on to a spot of the last walk.
func (in *Inbox[P]) reach(to spot) {
	in.at, in.seq = int(to.end), to.seq
	in.filtered, in.counted = in.filtered+int64(to.unwanted-in.counted), to.unwanted
}

// catchUp books the cards that have been claimed so far.
func (in *Inbox[P]) catchUp() {
	if h := in.dealt; h != nil {
		in.book(h, max(h.played, int(h.claims.Load())))
	}
}

// recall is catchUp for good: the other cards are taken back.
func (in *Inbox[P]) recall() {
	if h := in.dealt; h != nil {
		claims := max(h.played, int(h.claims.Swap(math.MaxInt32/2)))
		if in.book(h, claims); claims < len(h.cards) {
			h.quota = max(1, claims) // the rest was sorted in vain
		} else if claims > len(h.cards) {
			h.quota = min(2*h.quota, mostCards)
		}
		in.dealt = nil
	}
}

// book moves on to a hand's latest claim. One beyond the cards is for the
// unwanted messages that follow them.
func (in *Inbox[P]) book(h *Hand[P], claims int) {
	if claims <= in.booked {
		return
	}
	last := min(claims, len(h.cards))
	for i := in.booked; i < last && in.manual && in.from.step != 0 && h.asideAt == 0; i++ {
		in.from.unacked.add(h.cards[i].seq)
	}
	if in.booked, h.seq = claims, h.holds(last-1); claims > last {
		in.reach(in.beyond)
	} else {
		in.reach(h.cards[last-1].spot())
	}
}
