package inbox

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Hand is one loop's hold on the message that it is at. That message is taken
// when the hand asks for the next, or is closed. Its methods are for that loop.
type Hand[P any] struct {
	in     *Inbox[P]
	from   *Source[P]
	seq    int64
	loan   *wire.Buffer // keeps a lent body valid
	failed bool         // its loop has panicked
}

// Open returns a hand for a loop. The caller must close it.
func (in *Inbox[P]) Open() *Hand[P] {
	in.mu.Lock()
	defer in.mu.Unlock()
	h := &Hand[P]{in: in}
	in.hands = append(in.hands, h)
	in.shared.release()
	return h
}

// Shared returns the one hand of all single calls. It is safe for concurrent use.
func (in *Inbox[P]) Shared() *Hand[P] { return &in.shared }

// Close ends the loop. If it did not return in good order, its message is not
// taken unless the program goes on receiving.
func (h *Hand[P]) Close(returned bool) {
	in := h.in
	in.mu.Lock()
	defer in.mu.Unlock()
	if !returned && h.from != nil {
		in.shared.from, in.shared.seq, in.shared.failed = h.from, h.seq, true
	}
	in.hands = slices.DeleteFunc(in.hands, func(other *Hand[P]) bool { return other == h })
	h.release()
}

func (h *Hand[P]) release() {
	h.loan.Release()
	from := h.from
	if h.from, h.loan, h.failed = nil, nil, false; from != nil {
		h.in.pulse++
		from.answer()
	}
}

// Last returns the peer and the number of the message that Scan is at.
func (h *Hand[P]) Last() (P, int64) { return h.from.label, h.seq }

var errNoHeader = errors.New("a PAIR1 message is shorter than its header")

// next takes the next body that the patterns want, and leaves its verdict in the sieve.
func (h *Hand[P]) next(ctx context.Context) (body []byte, err error) {
	in := h.in
	for err = ctx.Err(); err == nil; in.filtered++ {
		if in.at >= in.stop {
			h.release()
			if err = in.fill(ctx); err != nil {
				break
			}
		}
		start := in.at + in.head
		if in.seq += in.step; in.head == wire.NumberedHead {
			in.seq = wire.Number(in.run[in.at:])
		}
		in.at = start + wire.Length(in.run[start-wire.Head:])
		if body = in.run[start:in.at:in.at]; !in.sieve.RepeatsShort(body) && !in.sieve.Repeats(body) {
			if len(body) < in.sieve.Header {
				in.from.countGap()
				err = in.cfg.Gap(in.from.label, errNoHeader)
				break
			}
			in.sieve.Judge(body)
			in.topic = ""
		}
		if in.sieve.Wanted {
			if h.seq = in.seq; h.from != in.from {
				h.from, h.failed = in.from, false
			}
			if in.manual && in.step != 0 {
				in.from.unacked.add(in.seq)
			}
			return body, nil
		}
	}
	h.release()
	return nil, err
}

// Recv returns a message in memory that the collector owns, or the gap or the
// error that comes next. Appending to a payload never touches a neighbour.
func (h *Hand[P]) Recv(ctx context.Context) (topic string, payload []byte, from P, seq int64, err error) {
	in := h.in
	in.mu.Lock()
	body, err := h.next(ctx)
	if err != nil {
		in.mu.Unlock()
		return "", nil, from, 0, err
	}
	if len(in.topic) != in.sieve.TopicLen {
		in.topic = in.topics.Of(body[:in.sieve.TopicLen])
	}
	size := len(body) - in.sieve.HeadLen
	if in.at > in.slabEnd {
		in.copy(size)
	}
	end := len(in.slab) - (in.slabEnd - in.at)
	topic, payload, from, seq = in.topic, in.slab[end-size:end:end], in.from.label, in.seq
	in.mu.Unlock()
	return topic, payload, from, seq, nil
}

// copy copies the last n bytes of the last body, and the rest of the turn with
// them, so that a burst costs one allocation a turn and not one a message. That
// would be waste for large messages, and behind a filter that rejects most.
func (in *Inbox[P]) copy(n int) {
	counts := &in.from.counts
	if in.slabEnd = in.at; n <= turn/8 && counts.Filtered+in.filtered <= counts.Received/8*7 {
		in.slabEnd = max(in.at, in.stop)
	}
	in.slab = bytes.Clone(in.run[in.at-n : in.slabEnd])
}

// Scan lends each message to f, without the lock, so f may use the inbox. It
// returns f's error or else its own.
func (h *Hand[P]) Scan(ctx context.Context, f func(topic, payload []byte) error) (theirs, ours error) {
	for in := h.in; ; {
		in.mu.Lock()
		body, err := h.next(ctx)
		if err != nil {
			in.mu.Unlock()
			return nil, err
		}
		if h.loan != in.buf {
			h.loan.Release()
			h.loan = in.buf.Retain()
		}
		topicLen, headLen := in.sieve.TopicLen, in.sieve.HeadLen
		in.mu.Unlock()
		if err := f(body[:topicLen:topicLen], body[headLen:]); err != nil {
			return err, nil
		}
	}
}
