package plain

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/stream"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// tooLate is a connection whose peer has closed before this end's last word.
type tooLate struct{ net.Conn }

func (tooLate) CloseWrite() error { return errors.New("not connected") }

func TestThePeersAnswerCountsAfterALastWordThatFails(t *testing.T) {
	if netconn.CanMeasureQueue {
		t.Skip("here the kernel says what has arrived: use the build tag portable")
	}
	for _, answers := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			ours, theirs := net.Pipe()
			defer theirs.Close()
			conn := netconn.New(tooLate{ours})
			l := &Link[int]{Line: OverKernel(stream.New(conn, conn, stream.TCP, 100, nil), true, 0)}
			out := outbox.New(outbox.Config{Limit: 1000, MaxSize: 100, Stall: time.Minute, Strict: true})
			l.Join(out, nil)
			go l.Run()                     //nolint:errcheck // the outbox has the outcome
			go io.Copy(io.Discard, theirs) //nolint:errcheck // it ends with the link
			must(0, out.Append(t.Context(), wire.Prefix{}, []byte("m")))
			out.Drain(t.Context())
			if answers {
				time.AfterFunc(time.Second, func() { _ = theirs.Close() })
			}
			out.Finish(t.Context())
			synctest.Wait()
			if loss := out.TakeLoss(false); (loss.Cause == nil) != answers {
				t.Errorf("the peer answers: %v, and the loss is %+v", answers, loss)
			}
		})
	}
}
