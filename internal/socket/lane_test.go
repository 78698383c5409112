package socket_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/socket"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

// A receiver reads an idle link itself, and has no use for the messages of a lane that it doesn't know.
func TestALaneIsAnnouncedBeforeItsFirstMessage(t *testing.T) {
	var s *socket.Socket
	errHeard := errors.New("a message has come")
	scan := func(ctx context.Context) error {
		heard, err := s.Inbox().Open().Scan(ctx, func(_, _ []byte) error { return errHeard }, func() error { return nil })
		return errors.Join(heard, err)
	}
	sent, early := make(chan struct{}), make(chan error, 1)
	s, err := socket.New(socket.Config{Link: Link(), Protocol: socket.Pull, OnLane: func(_ *socket.Lane, linked bool) {
		if linked {
			<-sent
			early <- scan(Within(t, 100*time.Millisecond))
		}
	}})
	OK(t, err)
	defer s.Shutdown(Within(t, 0)) //nolint:errcheck // it has sent nothing
	url := URL(t, "tcp")
	OK(t, s.Open(Context(t), url, socket.Listen))
	Write(t, Greet(t, url, mangos.ProtoPush), Frame("job"))
	close(sent)
	if err := <-early; !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("before the lane is known: %v", err)
	}
	if err := scan(Context(t)); !errors.Is(err, errHeard) {
		t.Errorf("after it is known: %v", err)
	}
}
