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

// next takes the next message that the patterns want. The caller holds the
// inbox's lock. A loan is returned before any wait, to free its buffer.
func (s *Socket) next(ctx context.Context, loan *inbox.Loan) (topic, payload []byte, err error) {
	in := s.in
	if err := ctx.Err(); err != nil {
		return nil, nil, s.report.explain(err)
	}
	for {
		if !in.Ready() {
			loan.Return()
			if err := in.Fill(ctx); err != nil {
				return nil, nil, s.report.explain(err)
			}
		}
		body := in.Next()
		if len(body) < len(s.header.Text) {
			return nil, nil, &transport.GapError{Peer: in.From().peer, Cause: errNoHopCount}
		}
		if topic, payload = s.cfg.Format.Split(body[len(s.header.Text):]); s.patterns.Match(topic, payload) {
			return topic, payload, nil
		}
		in.Reject()
	}
}

// Recv returns a message that is safe to keep.
func (s *Socket) Recv(ctx context.Context) (topic string, payload []byte, peer *transport.Peer, err error) {
	var none inbox.Loan
	s.in.Lock()
	t, p, err := s.next(ctx, &none)
	if err == nil {
		topic, payload, peer = s.keeper.String(t), s.keeper.Bytes(p), s.in.From().peer
	}
	s.in.Unlock()
	return topic, payload, peer, err
}

// Scan lends each message to f, without the lock, so f may use the socket.
func (s *Socket) Scan(ctx context.Context, f func(topic, payload []byte) error) error {
	var loan inbox.Loan
	defer loan.Return()
	for {
		s.in.Lock()
		topic, payload, err := s.next(ctx, &loan)
		if err != nil {
			s.in.Unlock()
			if Finished(err) {
				return nil
			}
			return err
		}
		s.in.Lend(&loan)
		s.in.Unlock()
		if err := f(topic, payload); err != nil {
			return err
		}
	}
}

// Finished reports whether err is the end that UntilClose brings. The
// comparison is exact, because a gap's cause may wrap io.EOF.
func Finished(err error) bool { return err == io.EOF } //nolint:errorlint // see above

// Messages drives an iterator over recv: it goes on after a gap, and ends
// after any other error.
func Messages[M any](ctx context.Context, recv func(context.Context) (M, error), yield func(M, error) bool) {
	for {
		m, err := recv(ctx)
		if Finished(err) || !yield(m, err) || err != nil && !errors.Is(err, transport.ErrGap) {
			return
		}
	}
}

// Edit runs f on the patterns, which apply to every message not yet handed out.
func (s *Socket) Edit(f func(*filter.Set)) {
	s.in.Lock()
	defer s.in.Unlock()
	f(&s.patterns)
}
