package socket

import (
	"cmp"
	"context"
	"sync"

	"github.com/mangrove-sp/mangrove/transport"
)

// Tickets are for a receiver whose work on a message ends later, and in order,
// such as one that writes through a buffer. A message is taken when the work has
// reached its mark. Reach may be called beside Scan.
type Tickets struct {
	s     *Socket
	grain int64

	mu      sync.Mutex // guards all below
	queue   []ticket
	reached int64
}

// A ticket covers one peer's messages from first to seq.
type ticket struct {
	from       *Session
	first, seq int64
	open, mark int64 // of its first message and its last
}

// Tickets makes them the only way to take a message, so it goes before all
// receiving. Messages whose marks lie within grain may be taken together. A
// grain of 0 is for marks that count the messages, and is exact.
func (s *Socket) Tickets(grain int64) *Tickets {
	s.in.AckManually()
	return &Tickets{s: s, grain: grain}
}

// Scan is Socket.Scan with an f that returns each message's mark, which must not
// fall. Unless flush is nil, f may just gather messages, which stay valid for it. It is
// called after a few hundred at most, before any wait, and at the end.
func (t *Tickets) Scan(ctx context.Context, f func(from *transport.Peer, topic, payload []byte) (mark int64, err error), flush func() error) (err error) {
	var fresh []ticket
	// Tickets go first, since the work may reach their marks long before flush returns.
	issue := func() error {
		if len(fresh) == 0 {
			return nil
		}
		t.mu.Lock()
		for _, next := range fresh {
			t.queue = t.extend(t.queue, next)
		}
		t.redeem()
		t.mu.Unlock()
		if fresh = fresh[:0]; flush == nil {
			return nil
		}
		return flush()
	}
	t.s.Loop(func(h *Hand) {
		err = t.s.scan(ctx, h, func(topic, payload []byte) error {
			from, seq := h.Last()
			mark, err := f(from.Peer, topic, payload)
			if fresh = t.extend(fresh, ticket{from, seq, seq, mark, mark}); flush == nil {
				_ = issue() // it has nothing to flush
			}
			return err
		}, issue)
		err = cmp.Or(issue(), err)
	})
	return err
}

func (t *Tickets) extend(queue []ticket, next ticket) []ticket {
	if n := len(queue) - 1; n >= 0 && queue[n].from == next.from && next.mark-queue[n].open < cmp.Or(t.grain, 1024) {
		queue[n].seq, queue[n].mark = next.seq, next.mark
		return queue
	}
	return append(queue, next)
}

// Reach says how far the work has come. Even if that is no further, it shows
// senders that this end is slow rather than frozen.
func (t *Tickets) Reach(mark int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reached = max(t.reached, mark)
	t.redeem()
	t.s.in.Stir()
}

func (t *Tickets) redeem() {
	for len(t.queue) > 0 && t.queue[0].mark <= t.reached {
		t.queue[0].from.source.Ack(1, t.queue[0].seq)
		t.queue[0], t.queue = ticket{}, t.queue[1:]
	}
	if t.grain == 0 && len(t.queue) > 0 && t.queue[0].open <= t.reached {
		t.queue[0].from.source.Ack(1, t.queue[0].first+t.reached-t.queue[0].open)
	}
}

// GivenBack reports whether, after Drain, the senders will offer all that is
// not taken to this socket's successor.
func (t *Tickets) GivenBack() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, open := range t.queue {
		if !open.from.source.GivenBack() {
			return false
		}
	}
	return true
}
