package socket

import (
	"context"
	"errors"
	"io"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/transport"
)

var errNoHopCount = errors.New("a PAIR1 message is shorter than its header")

// next takes the next body that the patterns want, and leaves its verdict in
// the sieve. The caller holds the inbox's lock. A loan is returned before any
// wait, to free its buffer.
func (s *Socket) next(ctx context.Context, loan *inbox.Loan) (body []byte, err error) {
	in := s.in
	for err = ctx.Err(); err == nil; in.Reject() {
		if !in.Ready() {
			loan.Return()
			if err = in.Fill(ctx); err != nil {
				break
			}
		}
		if body = in.Next(); !s.sieve.RepeatsShort(body) && !s.sieve.Repeats(body) {
			if len(body) < s.sieve.Header {
				return nil, &transport.GapError{Peer: in.From().peer, Cause: errNoHopCount}
			}
			s.sieve.Judge(body)
			s.topic = ""
		}
		if s.sieve.Wanted {
			return body, nil
		}
	}
	return nil, s.report.explain(err)
}

// Recv returns a message that is safe to keep.
func (s *Socket) Recv(ctx context.Context) (topic string, payload []byte, peer *transport.Peer, err error) {
	var none inbox.Loan
	s.in.Lock()
	body, err := s.next(ctx, &none)
	if err != nil {
		s.in.Unlock()
		return "", nil, nil, err
	}
	if len(s.topic) != s.sieve.TopicLen {
		s.topic = s.topics.String(body[:s.sieve.TopicLen])
	}
	size := len(body) - s.sieve.HeadLen
	if !s.in.Copied() {
		s.in.Copy(size)
	}
	topic, payload, peer = s.topic, s.in.Kept(size), s.in.From().peer
	s.in.Unlock()
	return topic, payload, peer, nil
}

// Scan lends each message to f, without the lock, so f may use the socket.
func (s *Socket) Scan(ctx context.Context, f func(topic, payload []byte) error) error {
	var loan inbox.Loan
	defer loan.Return()
	for {
		s.in.Lock()
		body, err := s.next(ctx, &loan)
		if err != nil {
			s.in.Unlock()
			if Finished(err) {
				return nil
			}
			return err
		}
		topicLen, headLen := s.sieve.TopicLen, s.sieve.HeadLen
		s.in.Lend(&loan)
		s.in.Unlock()
		if err := f(body[:topicLen:topicLen], body[headLen:]); err != nil {
			return err
		}
	}
}

// Finished reports whether err is the end that UntilClose brings. The
// comparison is exact, because a gap's cause may wrap io.EOF.
func Finished(err error) bool { return err == io.EOF } //nolint:errorlint // see above

// Final reports whether an iterator ends after yielding err.
func Final(err error) bool { return err != nil && !errors.Is(err, transport.ErrGap) }

// Edit runs f on the patterns, which apply to every message not yet handed out.
func (s *Socket) Edit(f func(*filter.Set)) {
	s.in.Lock()
	defer s.in.Unlock()
	f(s.sieve.Edit())
}
