package pair_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"
	"go.uber.org/goleak"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pair"
)

func TestMain(m *testing.M) {
	Overlap(Lighter(5))
	goleak.VerifyTestMain(m)
}

func config(t *testing.T) pair.Config { return pair.Config{Link: LinkFor(t)} }

func open(t *testing.T, how func(context.Context, string) (*pair.Socket, error), url string) *pair.Socket {
	t.Helper()
	sock, err := how(Context(t), url)
	OK(t, err)
	t.Cleanup(func() { _ = sock.Shutdown(t.Context()) }) // the context has ended, so it doesn't wait
	return sock
}

func linked(t *testing.T, cfg pair.Config, url string) (a, b *pair.Socket) {
	t.Helper()
	a, b = open(t, cfg.Listen, url), open(t, cfg.Dial, url)
	OK(t, errors.Join(a.WaitPeer(Context(t)), b.WaitPeer(Context(t))))
	return a, b
}

func send(t *testing.T, sock *pair.Socket, first, end int) (err error) {
	for n, ctx := first, Context(t); n < end && err == nil; n++ {
		err = sock.Send(ctx, Payload(n, MixedSize(n)))
	}
	return err
}

func receive(t *testing.T, sock *pair.Socket, n, end int) error {
	for payload, err := range sock.Messages(Context(t)) {
		if err == nil {
			err = Is(payload, n, MixedSize(n))
		}
		if n++; err != nil || n == end {
			return err
		}
	}
	return io.ErrUnexpectedEOF
}

// fill sends to a peer that doesn't read until nothing more fits, and returns how many
// messages did. A Send that waits for d may only have met a goroutine that was held up,
// so the peer's read-ahead and the sender's own buffer must be seen to be full.
func fill(t *testing.T, sock, peer *pair.Socket, d time.Duration, size func(n int) int) (sent int) {
	t.Helper()
	readAhead := int64(1_900_000)
	if IsPlain(t) {
		readAhead = 1_000_000
	}
	Eventually(t, "the buffers are full", func() bool {
		before := sent
		for sock.Send(Within(t, d), Payload(sent, size(sent))) == nil {
			sent++
		}
		return sent == before && sock.Stats().WaitingBytes > 500_000 && peer.Stats().ReceivedBytes > readAhead
	})
	return sent
}

func TestFullDuplex(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		for _, pair1 := range []bool{false, true} {
			a, b := linked(t, pair.Config{Link: LinkFor(t), Pair1: pair1}, url)
			Go(t, func() error { return send(t, a, 0, 2000) })
			Go(t, func() error { return send(t, b, 5000, 7000) })
			received := Go(t, func() error { return receive(t, a, 5000, 7000) })
			OK(t, receive(t, b, 0, 2000))
			received()
			OK(t, errors.Join(a.Close(), b.Close()))
			if s := a.Stats(); s.Sent != 2000 || s.Received != 2000 || s.SentBytes != b.Stats().ReceivedBytes {
				t.Errorf("stats: %+v and %+v", s, b.Stats())
			}
		}
	})
}

func TestPingPong(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.UntilClose = true
		a, b := linked(t, cfg, url)
		echoed := Go(t, func() error {
			ctx := Context(t)
			return b.Scan(ctx, func(payload []byte) error { return b.Send(ctx, payload) })
		})
		for n := range 500 {
			OK(t, errors.Join(send(t, a, n, n+1), receive(t, a, n, n+1)))
		}
		OK(t, a.Close())
		echoed()
		if err := b.Send(Context(t), nil); !errors.Is(err, pair.ErrPeerLeft) {
			t.Errorf("Send: %v", err)
		}
		OK(t, b.Close())
	})
}

func TestCloseDeliversToAPeerThatIsStillToCome(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		early := open(t, config(t).Dial, url)
		OK(t, send(t, early, 0, 100))
		closed := Go(t, early.Close)
		Eventually(t, "Close has begun", func() bool { return errors.Is(early.Flush(Within(t, 0)), pair.ErrClosed) })
		late := open(t, config(t).Listen, url)
		closed()
		OK(t, receive(t, late, 0, 100))
	})
}

func TestCloseWithNoPeerSaysWhatWasLeftAndWhy(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.StallTimeout = 200 * time.Millisecond
	sock := open(t, cfg.Dial, URL(t, "tcp"))
	OK(t, errors.Join(sock.Send(Context(t), []byte("abc")), sock.Send(Context(t), []byte("de"))))
	Eventually(t, "an attempt has failed", func() bool { return sock.Stats().Endpoints[0].Err != nil })
	err := sock.Close()
	if loss, ok := errors.AsType[*pair.LossError](err); !ok || loss.Messages != 2 || loss.Bytes != 5 {
		t.Errorf("Close: %v", err)
	}
	Mentions(t, err, "no peer", "refused")
}

func TestSecondPeerIsTurnedAway(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		listener, first := linked(t, config(t), url)
		second := open(t, config(t).Dial, url)
		OK(t, send(t, second, 100, 110))
		Eventually(t, "the second peer knows why", func() bool {
			err := second.Flush(Within(t, time.Millisecond))
			return err != nil && strings.Contains(err.Error(), "a peer")
		})
		if s := second.Stats(); s.Waiting != 10 || s.Left != 0 {
			t.Errorf("the second peer's stats: %+v", s)
		}
		OK(t, errors.Join(send(t, first, 0, 10), receive(t, listener, 0, 10), send(t, listener, 10, 20), receive(t, first, 10, 20)))
		OK(t, errors.Join(first.Close(), receive(t, listener, 100, 110), second.Flush(Context(t))))
	})
}

func TestASilentConnectionDoesNotTakeTheSeat(t *testing.T) {
	Each(t, Wired, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.HandshakeTimeout = time.Hour
		listener := open(t, cfg.Listen, url)
		Connect(t, url)
		OK(t, errors.Join(send(t, open(t, cfg.Dial, url), 0, 1), receive(t, listener, 0, 1)))
	})
}

func TestALinkThatEndsWithDataUnsentIsReported(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		a, b := linked(t, config(t), url)
		fill(t, a, b, 100*time.Millisecond, func(int) int { return 100_000 })
		_ = b.Shutdown(Within(t, 0))
		Eventually(t, "the link has ended", func() bool { return a.Stats().Left == 1 })
		if err := a.Flush(Context(t)); !errors.Is(err, pair.ErrLost) || a.Stats().Lost == 0 {
			t.Fatalf("Flush: %v; stats %+v", err, a.Stats())
		}
		// The next peer starts afresh.
		OK(t, errors.Join(send(t, a, 0, 5), receive(t, open(t, config(t).Dial, url), 0, 5), a.Close()))
	})
}

func TestAClosingPeerAsksForNoMore(t *testing.T) {
	Each(t, []string{"tcp", "ipc", "inproc"}, func(t *testing.T, url string) {
		for range 3 {
			a, b := linked(t, config(t), url)
			fill(t, a, b, 50*time.Millisecond, func(int) int { return 100_000 })
			OK(t, b.Close())
			if err := a.Close(); !errors.Is(err, pair.ErrLost) {
				t.Fatalf("Close: %v; stats %+v", err, a.Stats())
			}
		}
	})
}

func TestPeersThatCloseWithFullBuffersDoNotWaitForEachOther(t *testing.T) {
	Each(t, []string{"tcp", "ipc", "inproc"}, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.StallTimeout = time.Hour
		a, b := linked(t, cfg, url)
		fill(t, a, b, 50*time.Millisecond, MixedSize)
		fill(t, b, a, 50*time.Millisecond, MixedSize)
		ctx := Context(t)
		closed := Go(t, func() error { _ = a.Shutdown(ctx); return ctx.Err() }) // the slower may report a loss
		_ = b.Shutdown(ctx)
		closed()
	})
}

func TestABreakIsAGapEvenWhileWriting(t *testing.T) {
	Both(t, []string{"tcp", "tls+tcp", "ws"}, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.UntilClose = true
		for range 20 { // either the reader or the writer may meet the reset
			a, b := linked(t, cfg, url)
			Go(t, func() error {
				for ctx := Context(t); a.Send(ctx, make([]byte, 10_000)) == nil; {
					continue
				}
				return nil
			})
			_, err := b.Recv(Context(t))
			OK(t, err)
			_ = b.Shutdown(Within(t, 0))
			if _, err := a.Recv(Context(t)); !errors.Is(err, pair.ErrGap) {
				t.Fatalf("got %v", err)
			}
			_ = a.Close()
		}
	})
}

// The kernel destroys undelivered output when a socket closes with unread input.
func TestCloseDeliversWhileThePeerIsSending(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.UntilClose = true
		a, b := linked(t, cfg, url)
		Go(t, func() error {
			for ctx := Context(t); b.Send(ctx, make([]byte, 1000)) == nil; {
				continue
			}
			return nil
		})
		defer Go(t, func() error { return errors.Join(send(t, a, 0, 1000), a.Close()) })()
		OK(t, receive(t, b, 0, 1000))
		if _, err := b.Recv(Context(t)); err != io.EOF { //nolint:errorlint // a gap could wrap it
			t.Errorf("after a clean close: %v", err)
		}
	})
}

func TestPair0AgainstPair1(t *testing.T) {
	Each(t, All, func(t *testing.T, url string) {
		open(t, config(t).Listen, url)
		other := open(t, pair.Config{Link: LinkFor(t), Pair1: true}.Dial, url)
		Eventually(t, "the cause is known", func() bool {
			return strings.Contains(other.WaitPeer(Within(t, time.Millisecond)).Error(), "PAIR1 socket needs PAIR1")
		})
		if !strings.HasPrefix(url, "inproc") {
			Mentions(t, other.WaitPeer(Within(t, time.Millisecond)), "speaks PAIR0")
		}
	})
}

func TestPair1MessageWithoutItsHeader(t *testing.T) {
	t.Parallel()
	sock := open(t, pair.Config{Link: LinkFor(t), Pair1: true}.Listen, URL(t, "tcp"))
	Write(t, Greet(t, sock.Addr(), mangos.ProtoPair1), Frame("ab"), Frame("\x00\x00\x00\x01ok"))
	_, gap := sock.Recv(Context(t))
	if body, err := sock.Recv(Context(t)); !errors.Is(gap, pair.ErrGap) || err != nil || string(body) != "ok" || sock.Stats().Gaps != 1 {
		t.Errorf("got %v, and then %q, %v", gap, body, err)
	}
}

func TestCloseRacesEveryCall(t *testing.T) {
	t.Parallel()
	for round := range 1000 {
		cfg, url, ctx := config(t), URL(t, All[round%len(All)]), Context(t)
		cfg.StallTimeout, cfg.PlainSP = 2*time.Millisecond, round%5 == 0
		a, b := open(t, cfg.Listen, url), open(t, cfg.Dial, url)
		if round%2 == 0 {
			OK(t, a.WaitPeer(ctx))
		}
		var running sync.WaitGroup
		for _, s := range []*pair.Socket{a, b} {
			calls := []func() error{
				func() error { return s.Send(ctx, []byte("x")) },
				func() error { _, err := s.Recv(ctx); return err },
				func() error { return s.Scan(ctx, func([]byte) error { s.Stats(); return nil }) },
				func() error { return s.Flush(ctx) },
				func() error { return s.WaitPeer(ctx) },
				s.Close,
			}
			for i := range calls {
				running.Go(func() {
					err := calls[(i+round/12)%len(calls)]()
					if err != nil && !errors.Is(err, pair.ErrClosed) && !errors.Is(err, pair.ErrLost) && !errors.Is(err, pair.ErrGap) {
						t.Errorf("round %d: %v", round, err)
					}
				})
			}
		}
		running.Wait()
	}
}

func TestPeersInTurnLoseNothing(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		listener := open(t, config(t).Listen, url)
		for n := range 30 {
			visitor := open(t, config(t).Dial, url)
			OK(t, errors.Join(send(t, visitor, n, n+1), visitor.Close()))
		}
		OK(t, receive(t, listener, 0, 30))
	})
}

func TestClosingTogetherIsNoLoss(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		for range 100 {
			a, b := linked(t, config(t), url)
			OK(t, errors.Join(send(t, a, 1, 2), send(t, b, 1, 2), receive(t, a, 1, 2), receive(t, b, 1, 2)))
			closed := Go(t, a.Close)
			OK(t, b.Close())
			closed()
		}
	})
}

func TestBothDirectionsFullStayAlive(t *testing.T) {
	Each(t, All, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.StallTimeout = time.Second
		a, b := linked(t, cfg, url)
		sent := [2]int{fill(t, a, b, cfg.StallTimeout/2, MixedSize), fill(t, b, a, cfg.StallTimeout, MixedSize)} // each waits twice
		if s := a.Stats(); s.Left != 0 || s.Waiting == 0 || b.Stats().Waiting == 0 {
			t.Fatalf("stats: %+v and %+v", s, b.Stats())
		}
		OK(t, errors.Join(receive(t, b, 0, sent[0]), receive(t, a, 0, sent[1]), a.WaitTaken(Context(t)), b.WaitTaken(Context(t))))
	})
}

func TestAConversationSurvivesAFaultyProxy(t *testing.T) {
	Each(t, []string{"tcp", "wss"}, func(t *testing.T, url string) {
		a, b := open(t, config(t).Listen, url), open(t, config(t).Dial, NewProxy(t, url, 15).URL)
		for _, sock := range []*pair.Socket{a, b} {
			Go(t, func() error { return send(t, sock, 0, 2000) })
		}
		received := Go(t, func() error { return receive(t, a, 0, 2000) })
		OK(t, receive(t, b, 0, 2000))
		if received(); b.Stats().Reconnects < 5 {
			t.Errorf("the proxy did too little: %+v", b.Stats())
		}
	})
}

func TestWaitTakenKnowsWhatAPeerLeft(t *testing.T) {
	Each(t, All, func(t *testing.T, url string) {
		a, b := linked(t, config(t), url)
		OK(t, errors.Join(send(t, a, 1, 6), receive(t, b, 1, 3), b.Close()))
		if loss, ok := errors.AsType[*pair.LossError](a.WaitTaken(Context(t))); !ok || loss.Messages != 3 {
			t.Errorf("got %v", loss)
		}
	})
}
