package inbox

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/mangrove-sp/mangrove/internal/intern"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Hand is one loop's hold on the message that it is at. That message is taken
// when the hand asks for the next, or is closed. Its methods are for that loop.
type Hand[P any] struct {
	in *Inbox[P]
	// These change only under the lock, and only in the hand's own calls.
	cards []card
	run   []byte
	label P
	loan  *wire.Buffer // keeps run valid

	claims atomic.Int32
	played int // takes the place of claims in the inbox's own hand, which has the lock

	now    int // the card that the loop is at
	copies intern.Messages

	// The lock guards the rest.
	quota   int // cards in the next deal
	from    *Source[P]
	seq     int64
	asideAt int64     // if its cards are no part of the stream, the message that follows them
	batch   []grip[P] // messages before seq that are held too
	failed  bool      // its loop has panicked
}

// holds returns the first message that can't be taken while the hand is at a card.
func (h *Hand[P]) holds(card int) int64 { return cmp.Or(h.asideAt, h.cards[card].seq) }

// A grip holds all of a source's messages from seq on.
type grip[P any] struct {
	from *Source[P]
	seq  int64
}

// Open returns a hand for a loop. The caller must close it.
func (in *Inbox[P]) Open() *Hand[P] {
	in.mu.Lock()
	defer in.mu.Unlock()
	h := &Hand[P]{in: in, quota: 1}
	in.hands = append(in.hands, h)
	in.shared.release()
	return h
}

// Close ends the loop. If it did not return in good order, its message is not
// taken unless the program goes on receiving.
func (h *Hand[P]) Close(returned bool) {
	in := h.in
	in.mu.Lock()
	defer in.mu.Unlock()
	if h.giveBack(); !returned && h.from != nil {
		in.shared.giveBack()
		in.shared.from, in.shared.seq, in.shared.failed = h.from, h.seq, true
	}
	in.hands = slices.DeleteFunc(in.hands, func(other *Hand[P]) bool { return other == h })
	h.release()
}

// giveBack gives back the cards that the hand has not claimed.
func (h *Hand[P]) giveBack() {
	if h.in.dealt == h {
		h.in.recall()
	}
}

// release makes the hand hold nothing.
func (h *Hand[P]) release() {
	h.giveBack()
	h.loan.Release()
	from := h.from
	if h.from, h.loan, h.run, h.failed = nil, nil, nil, false; from != nil {
		h.in.pulse++
		from.answer()
	}
	h.releaseBatch()
}

func (h *Hand[P]) releaseBatch() {
	batch := h.batch
	h.batch = batch[:0]
	for i, g := range batch {
		batch[i] = grip[P]{}
		g.from.answer()
	}
}

// claim reports whether the hand has got its next card. If not, call renew.
func (h *Hand[P]) claim() bool {
	h.now = int(h.claims.Add(1)) - 1
	return h.now < len(h.cards)
}

// renew claims the first of new cards, or returns the gap or the error that comes next.
func (h *Hand[P]) renew(ctx context.Context) error {
	in := h.in
	in.mu.Lock()
	defer in.mu.Unlock()
	if err := in.deal(ctx, h, true); err != nil {
		h.release()
		h.cards = h.cards[:0]
		return err
	}
	if h.loan != in.buf {
		h.loan.Release()
		h.loan = in.buf.Retain()
	}
	h.now = 0
	h.claims.Store(1)
	return nil
}

// Last returns the peer and the number of the message that the loop is at.
func (h *Hand[P]) Last() (P, int64) { return h.label, h.cards[h.now].seq }

// Scan lends each message to f, without the lock, so f may use the inbox. Unless pause
// is nil, the loans last until it has been called, which is before any wait. Scan
// returns their error or else its own.
func (h *Hand[P]) Scan(ctx context.Context, f func(topic, payload []byte) error, pause func() error) (theirs, ours error) {
	for {
		if ctx.Err() != nil || !h.claim() {
			if pause != nil {
				if err := pause(); err != nil {
					return err, nil
				}
			}
			if err := h.renew(ctx); err != nil {
				return nil, err
			}
		}
		c := &h.cards[h.now]
		if err := f(h.run[c.Start:c.TopicEnd:c.TopicEnd], h.run[c.Payload:c.End:c.End]); err != nil {
			return err, nil
		}
	}
}

// Recv returns a message in memory that the collector owns, or the gap or the
// error that comes next. Appending to a payload never touches a neighbour.
func (h *Hand[P]) Recv(ctx context.Context) (topic string, payload []byte, from P, seq int64, err error) {
	if ctx.Err() != nil || !h.claim() {
		if err = h.renew(ctx); err != nil {
			return "", nil, from, 0, err
		}
	}
	c := &h.cards[h.now]
	topic, payload = h.copies.Of(h.run, c.Parts)
	return topic, payload, h.label, c.seq, nil
}
