package simulation

import (
	"context"
	"errors"
	"io"
	"math"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/transport"
)

// These cases need an order of events that schedules seldom hit.

type (
	config = socket.Config
)

// A scene is a network on which the first socket listens and the others dial.
type scene struct {
	*testing.T
	net *network
	ctx context.Context
}

func play(t *testing.T, test func(s scene)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) })
		n := &network{listeners: map[string]*listener{}, nextFault: func() *fault { return nil }, capacity: 1 << 20, latency: time.Millisecond}
		test(scene{t, n, Within(t, 10*time.Minute)})
	})
}

type actor struct {
	*socket.Socket
	scene scene
	host  *host
}

func (s scene) enter(cfg config) actor {
	h := &host{net: s.net, died: func() {}}
	cfg.Network, cfg.Logger, cfg.Format.Raw = h, Link().Logger, true
	sock, err := socket.New(cfg)
	if OK(s, err); cfg.Protocol == socket.Sub {
		OK(s, sock.Subscribe(s.ctx, []filter.Pattern{{Prefix: true}}, true))
	}
	s.Cleanup(func() { _ = sock.Shutdown(s.Context()) }) // the context has ended, so it doesn't wait
	s.net.mu.Lock()
	first := len(s.net.listeners) == 0
	s.net.mu.Unlock()
	if OK(s, sock.Open(s.ctx, "tcp://10.0.0.1:1", map[bool]socket.Verb{true: socket.Listen, false: socket.Dial}[first])); !first {
		OK(s, sock.WaitPeers(s.ctx, 1))
	}
	return actor{sock, s, h}
}

func (a actor) send(first, end, size int) (err error) {
	for n := first; n < end && err == nil; n++ {
		err = a.Send(a.scene.ctx, "", Payload(n, size))
	}
	return err
}

func (a actor) receive(first, end, size int) (err error) {
	for n := first; n < end && err == nil; n++ {
		var payload []byte
		if _, payload, _, _, err = a.Inbox().Recv(a.scene.ctx); err == nil {
			err = Is(payload, n, size)
		}
	}
	return err
}

func (a actor) ends(with error) {
	a.scene.Helper()
	if err := a.receive(0, 1, 0); !errors.Is(err, with) {
		a.scene.Errorf("got %v, want %v", err, with)
	}
}

func (a actor) close() error { return a.Shutdown(a.scene.ctx) }

func (a actor) strike(f func(*conn)) {
	a.host.net.mu.Lock()
	defer a.host.net.mu.Unlock()
	for _, c := range a.host.conns {
		f(c)
		f(c.peer)
	}
}

func reset(c *conn)  { c.fail(syscall.ECONNRESET) }
func freeze(c *conn) { c.thawAt = time.Now().Add(time.Hour) }

func (a actor) kill() {
	a.host.net.mu.Lock()
	a.host.kill(false)
	a.host.net.mu.Unlock()
	_ = a.Shutdown(Within(a.scene, 0))
}

func TestAResetAfterTheEndLosesNoReceipt(t *testing.T) {
	play(t, func(s scene) {
		pub, sub := s.enter(config{Protocol: socket.Pub, Backlog: true}), s.enter(config{Protocol: socket.Sub, UntilClose: true})
		OK(s, pub.send(0, 100, 8))
		pub.EndStream(false)
		OK(s, sub.receive(0, 10, 8))
		time.Sleep(time.Second)
		sub.strike(reset)
		time.Sleep(time.Second)
		OK(s, sub.receive(10, 100, 8))
		sub.ends(io.EOF)
		OK(s, errors.Join(sub.close(), pub.WaitTaken(s.ctx)))
	})
}

func TestANameThatCrashesInALoopHoldsNobodyUp(t *testing.T) {
	play(t, func(s scene) {
		pub, healthy := s.enter(config{Protocol: socket.Pub, ResumeBytes: 4 << 20}), s.enter(config{Protocol: socket.Sub})
		for second := 0; second == 0 || pub.Stats().Sent < 3000; second++ {
			crasher := s.enter(config{Protocol: socket.Sub, Name: "crasher"})
			if second >= 30 {
				s.Fatalf("stats: %+v", pub.Stats())
			} else if second == 0 {
				Go(s, func() error { return pub.send(0, 3000, 10_000) })
				defer Go(s, func() error { return healthy.receive(0, 3000, 10_000) })()
			}
			time.Sleep(200 * time.Millisecond)
			crasher.kill()
			time.Sleep(800 * time.Millisecond)
		}
	})
}

func TestCloseWaitsForTheSuccessorOfANameThatDrains(t *testing.T) {
	play(t, func(s scene) {
		named := config{Protocol: socket.Sub, Name: "archive"}
		pub, sub := s.enter(config{Protocol: socket.Pub}), s.enter(named)
		OK(s, pub.send(0, 100, 8))
		var closed func()
		OK(s, sub.Scan(s.ctx, func(_, _ []byte) error {
			sub.Drain()
			time.Sleep(100 * time.Millisecond)
			closed = Go(s, pub.close)
			time.Sleep(time.Second)
			return nil
		}))
		OK(s, errors.Join(sub.close(), s.enter(named).receive(1, 100, 8)))
		closed()
	})
}

func TestAPairThatHasDrainedDoesNotHoldUpClose(t *testing.T) {
	play(t, func(s scene) {
		a, b := s.enter(config{Protocol: socket.Pair0}), s.enter(config{Protocol: socket.Pair0})
		a.Drain()
		a.ends(io.EOF)
		OK(s, errors.Join(a.send(0, 1, 8), b.receive(0, 1, 8), b.send(0, 1, 8)))
		if err := b.close(); !errors.Is(err, transport.ErrLost) || s.ctx.Err() != nil {
			s.Errorf("Close: %v", err)
		}
	})
}

func TestAFrozenLinkBesideAFastOneCostsNothing(t *testing.T) {
	for phase := range 10 { // of the heartbeats
		play(t, func(s scene) {
			pub := s.enter(config{Protocol: socket.Pub})
			subs := []actor{s.enter(config{Protocol: socket.Sub}), s.enter(config{Protocol: socket.Sub})}
			time.Sleep(time.Duration(phase) * 270 * time.Millisecond)
			subs[1].strike(freeze)
			for _, sub := range subs {
				defer Go(s, func() error { return sub.receive(0, 1200, 10_000) })()
			}
			OK(s, pub.send(0, 1200, 10_000))
		})
	}
}

func TestASilentSubscriberDoesNotHoldUpWhatAnotherHasTaken(t *testing.T) {
	play(t, func(s scene) {
		pub, sub := s.enter(config{Protocol: socket.Pub, Backlog: true}), s.enter(config{Protocol: socket.Sub})
		sub.strike(freeze)
		_ = sub.Shutdown(Within(s, 0))
		OK(s, pub.send(0, 100, 8))
		pub.EndStream(false)
		time.Sleep(15 * time.Second)
		next := s.enter(config{Protocol: socket.Sub})
		OK(s, errors.Join(next.receive(0, 100, 8), next.close(), pub.WaitTaken(Within(s, time.Second)), pub.close()))
	})
}

func TestSubscribersThatShareTheWorkLoseNothing(t *testing.T) {
	play(t, func(s scene) {
		pub, early := s.enter(config{Protocol: socket.Pub}), s.enter(config{Protocol: socket.Sub})
		OK(s, pub.send(0, 10, 8))
		late := s.enter(config{Protocol: socket.Sub})
		OK(s, errors.Join(pub.send(10, 20, 8), late.receive(10, 20, 8), late.close(), early.receive(0, 10, 8), early.close(), pub.WaitTaken(s.ctx)))
	})
}

func TestPublishersOfOneNameBothResume(t *testing.T) {
	play(t, func(s scene) {
		sub := s.enter(config{Protocol: socket.Sub, MaxPeers: math.MaxInt})
		OK(s, sub.Open(s.ctx, "tcp://10.0.0.1:2", socket.Listen))
		agent := config{Protocol: socket.Pub, Name: "agent"}
		pubs := []actor{s.enter(agent), s.enter(agent)}
		for _, pub := range pubs {
			time.Sleep(5 * time.Millisecond)
			pub.strike(reset)
		}
		for n, pub := range pubs {
			OK(s, errors.Join(pub.send(n, n+1, 8), sub.receive(n, n+1, 8)))
		}
	})
}

func TestNothingFollowsTheEndOfADrain(t *testing.T) {
	play(t, func(s scene) {
		pub, sub := s.enter(config{Protocol: socket.Pub}), s.enter(config{Protocol: socket.Sub})
		time.Sleep(time.Second)
		sub.strike(func(c *conn) { c.thawAt = time.Now().Add(5 * time.Second) })
		OK(s, pub.send(0, 5, 8))
		sub.Drain()
		sub.ends(transport.ErrGap)
		sub.ends(io.EOF)
		time.Sleep(time.Minute)
		sub.ends(io.EOF)
	})
}

func TestACrowdSendsItsReceiptsAtLeisure(t *testing.T) {
	play(t, func(s scene) {
		const crowd = 400
		pub := s.enter(config{Protocol: socket.Pub, StallTimeout: time.Hour})
		for range crowd {
			sub := s.enter(config{Protocol: socket.Sub, StallTimeout: time.Hour}) // so that no heartbeat comes between
			go sub.receive(0, math.MaxInt, 8)                                     //nolint:errcheck // it ends with the test
		}
		time.Sleep(time.Second) // past the receipts that open a link
		OK(s, pub.send(0, 1, 8))
		start := time.Now()
		_, err := pub.Taken(s.ctx, 0)
		if OK(s, err); time.Since(start) < 150*time.Millisecond {
			s.Errorf("a receipt came unasked after %v", time.Since(start))
		}
		OK(s, pub.send(1, 2, 8))
		start = time.Now()
		if OK(s, pub.WaitTaken(s.ctx)); time.Since(start) > 10*time.Millisecond {
			s.Errorf("the receipts that were asked for took %v", time.Since(start))
		}
	})
}
