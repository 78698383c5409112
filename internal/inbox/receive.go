package inbox

import (
	"bytes"
	"context"
	"errors"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

var errNoHeader = errors.New("a PAIR1 message is shorter than its header")

// next takes the next body that the patterns want, and leaves its verdict in
// the sieve. A loan is returned before any wait, to free its buffer.
func (in *Inbox[P]) next(ctx context.Context, loan *loan) (body []byte, err error) {
	for err = ctx.Err(); err == nil; in.filtered++ {
		if in.at >= in.stop {
			loan.end()
			if err = in.fill(ctx); err != nil {
				break
			}
		}
		start := in.at + in.head
		in.at = start + wire.Length(in.run[start-wire.Head:])
		if body = in.run[start:in.at:in.at]; !in.sieve.RepeatsShort(body) && !in.sieve.Repeats(body) {
			if len(body) < in.sieve.Header {
				return nil, in.from.countGap(errNoHeader)
			}
			in.sieve.Judge(body)
			in.topic = ""
		}
		if in.sieve.Wanted {
			return body, nil
		}
	}
	return nil, err
}

// Recv returns a message in memory that the collector owns, or the gap or the
// error that comes next. Appending to a payload never touches a neighbour.
func (in *Inbox[P]) Recv(ctx context.Context) (topic string, payload []byte, from P, err error) {
	var none loan
	in.mu.Lock()
	body, err := in.next(ctx, &none)
	if err != nil {
		in.mu.Unlock()
		return "", nil, from, err
	}
	if len(in.topic) != in.sieve.TopicLen {
		in.topic = in.topics.Of(body[:in.sieve.TopicLen])
	}
	size := len(body) - in.sieve.HeadLen
	if in.at > in.slabEnd {
		in.copy(size)
	}
	end := len(in.slab) - (in.slabEnd - in.at)
	topic, payload, from = in.topic, in.slab[end-size:end:end], in.from.label
	in.mu.Unlock()
	return topic, payload, from, nil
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
func (in *Inbox[P]) Scan(ctx context.Context, f func(topic, payload []byte) error) (theirs, ours error) {
	var loan loan
	defer loan.end()
	for {
		in.mu.Lock()
		body, err := in.next(ctx, &loan)
		if err != nil {
			in.mu.Unlock()
			return nil, err
		}
		if loan.buf != in.buf {
			loan.end()
			loan.buf = in.buf.Retain()
		}
		topicLen, headLen := in.sieve.TopicLen, in.sieve.HeadLen
		in.mu.Unlock()
		if err := f(body[:topicLen:topicLen], body[headLen:]); err != nil {
			return err, nil
		}
	}
}

// A loan keeps bodies valid after the lock is released.
type loan struct{ buf *wire.Buffer }

func (l *loan) end() {
	l.buf.Release()
	l.buf = nil
}
