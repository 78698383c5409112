package socket

import (
	"context"
	"errors"
	"io"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/transport"
)

// Recv returns a message that is safe to keep. The caller passes an error to
// Explain, so that this call is inlined and costs nothing of its own.
func (s *Socket) Recv(ctx context.Context) (topic string, payload []byte, from *Link, err error) {
	return s.in.Recv(ctx)
}

// Scan lends each message to f, which may use the socket.
func (s *Socket) Scan(ctx context.Context, f func(topic, payload []byte) error) error {
	theirs, ours := s.in.Scan(ctx, f)
	if ours == nil || Finished(ours) {
		return theirs
	}
	return s.Explain(ours)
}

// Finished reports whether err is the end that UntilClose brings.
func Finished(err error) bool { return errors.Is(err, io.EOF) }

// Final reports whether an iterator ends after yielding err.
func Final(err error) bool { return !errors.Is(err, transport.ErrGap) }

// Edit runs f on the patterns, which apply to every message not yet handed out.
func (s *Socket) Edit(f func(*filter.Set)) { s.in.Edit(f) }
