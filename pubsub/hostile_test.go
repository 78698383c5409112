package pubsub_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"
	"go.uber.org/goleak"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/procstat"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func hungUpOn(t *testing.T, c net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, c); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection was left open")
	}
}

func TestSilentClientsDelayNobodyAndAreClosed(t *testing.T) {
	Each(t, Wired, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.HandshakeTimeout, cfg.MaxPeers = time.Hour, 1
		pub := publisher(t, cfg, url)
		var silent []net.Conn
		for range 200 { // more than may shake hands at once
			silent = append(silent, Connect(t, url))
			OK(t, Connect(t, url).Close())
		}
		sub := subscriber(t, config(t), url)
		OK(t, pub.WaitSubscribers(Context(t), 1))
		publish(t, pub, "t", "through")
		expect(t, sub, "t=through")
		OK(t, pub.Close())
		for _, c := range silent {
			hungUpOn(t, c)
		}
	})
}

func TestHandshakesTimeOut(t *testing.T) {
	Each(t, Wired, func(t *testing.T, url string) {
		cfg, events := watched(t)
		cfg.HandshakeTimeout = 50 * time.Millisecond
		publisher(t, cfg, url)
		hungUpOn(t, Connect(t, url))
		Mentions(t, nextEvent(t, events, pubsub.Failed).Err, "handshake within 50ms")
	})
}

func TestMuteListener(t *testing.T) {
	t.Parallel()
	ln, err := new(net.ListenConfig).Listen(Context(t), "tcp", "127.0.0.1:0")
	OK(t, err)
	defer ln.Close()
	for _, scheme := range []string{"tcp", "tls+tcp", "ws"} {
		patient := config(t)
		patient.HandshakeTimeout = time.Hour
		sub := subscriber(t, patient, scheme+"://"+ln.Addr().String())
		c, err := ln.Accept()
		OK(t, errors.Join(err, sub.Close(), c.SetDeadline(time.Now().Add(Patience))))
		hungUpOn(t, c)
		OK(t, c.Close())
	}
	cfg, events := watched(t)
	cfg.HandshakeTimeout = 50 * time.Millisecond
	subscriber(t, cfg, "tcp://"+ln.Addr().String())
	for !strings.Contains(nextEvent(t, events, pubsub.Failed).Err.Error(), "handshake within 50ms") {
		continue // on a busy machine even connecting can take that long
	}
}

func TestGarbageIsLoggedWithinBounds(t *testing.T) {
	Each(t, Wired, func(t *testing.T, url string) {
		var log Buffer
		cfg := config(t)
		cfg.Logger = log.Logger()
		pub, sub := linked(t, cfg, url)
		random := rand.NewChaCha8([32]byte{1})
		for range 100 {
			c := Connect(t, url)
			_, _ = io.CopyN(c, random, 40_000) // it is cut short
			hungUpOn(t, c)
		}
		publish(t, pub, "t", "unharmed")
		if expect(t, sub, "t=unharmed"); strings.Count(log.String(), "\n") > 32 || log.String() == "" {
			t.Errorf("the log:\n%s", &log)
		}
	})
}

func TestPublisherDropsASubscriberThatSends(t *testing.T) {
	Each(t, []string{"tcp", "ipc"}, func(t *testing.T, url string) {
		cfg, events := watched(t)
		publisher(t, cfg, url)
		c := Greet(t, url, mangos.ProtoSub)
		Write(t, c, []byte{1})
		hungUpOn(t, c)
		Mentions(t, nextEvent(t, events, pubsub.Disconnected).Err, "subscriber sent data")
	})
}

func TestMaxPeers(t *testing.T) {
	Both(t, Wired, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.MaxPeers = 1
		pub, first := linked(t, cfg, url)
		cfg, events := watched(t)
		second := subscriber(t, cfg, url)
		nextEvent(t, events, pubsub.Failed)
		OK(t, errors.Join(first.Close(), second.WaitPublishers(Context(t), 1), pub.WaitSubscribers(Context(t), 1)))
	})
}

func TestBrokenFramesAreGaps(t *testing.T) {
	t.Parallel()
	sub := subscriber(t, pubsub.Config{Link: LinkFor(t), Reverse: true}, URL(t, "tcp"))
	for cause, tail := range map[string][]byte{
		"inside a message":     Frame("t|whole")[:11],
		"ended inside":         Length(5)[:3],
		"18446744073709551615": Length(1<<64 - 1),
		"limit is 16777216":    Length(16<<20 + 1),
	} {
		c := Greet(t, sub.Addr(), mangos.ProtoPub)
		Write(t, c, Frame("t|before"), tail)
		OK(t, c.Close())
		expect(t, sub, "t=before")
		err := nextError(t, sub)
		is(t, err, pubsub.ErrGap)
		Mentions(t, err, cause, c.LocalAddr().String())
	}
}

func liveHeap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc + m.StackInuse)
}

// heapWithin fails unless the heap has grown by no more than limit. One reading can be too
// high, since a collection counts both what is freed and what is allocated while it runs.
func heapWithin(t *testing.T, what string, before, limit int) {
	t.Helper()
	var used int
	for range 5 {
		if used = liveHeap() - before; used <= limit {
			return
		}
	}
	t.Fatalf("%s: %d KiB of heap, want at most %d", what, used>>10, limit>>10)
}

// The tests below measure the whole process, so they run alone.

func TestThousandsOfLiarsCostBoundedMemory(t *testing.T) {
	const liars = 2000
	sub := subscriber(t, pubsub.Config{Link: LinkFor(t), Reverse: true}, URL(t, "tcp"))
	before := liveHeap()
	for range liars {
		Write(t, Greet(t, sub.Addr(), mangos.ProtoPub), Length(16<<20), []byte("and no more"))
	}
	OK(t, sub.WaitPublishers(Context(t), liars))
	heapWithin(t, "the liars", before, liars*32<<10)
}

func TestUnfinishedFramesShareABudget(t *testing.T) {
	const hoarders, hoard = 24, 8 << 20
	cfg := config(t)
	cfg.Reverse, cfg.StallTimeout = true, 300*time.Millisecond
	sub := subscriber(t, cfg, URL(t, "tcp"))
	data, before := make([]byte, hoard), liveHeap()
	for range hoarders {
		c := Greet(t, sub.Addr(), mangos.ProtoPub)
		Write(t, c, Length(hoard+1))
		go c.Write(data) //nolint:errcheck // it ends when the hoarder is dropped
	}
	Eventually(t, "most hoarders were dropped", func() bool {
		heapWithin(t, "unfinished frames", before, 64<<20)
		return sub.Stats().Left >= hoarders/2
	})
	runtime.KeepAlive(data)
}

func TestMoreLargeMessagesAtOnceThanTheBudgetHolds(t *testing.T) {
	const senders, size = 5, 12 << 20
	cfg := config(t)
	cfg.Reverse, cfg.Backlog, cfg.StallTimeout = true, true, Patience
	sub := subscriber(t, cfg, URL(t, "tcp"))
	for range senders {
		pub := publisher(t, cfg, sub.Addr())
		defer Go(t, func() error { return errors.Join(send(t, pub, 7, 8, sized(size)), pub.Close()) })()
	}
	for range senders {
		OK(t, receive(t, sub, 7, 8, sized(size)))
	}
}

func TestPeerThatNeverReadsPinsLittle(t *testing.T) {
	pub := publisher(t, config(t), URL(t, "tcp"))
	Greet(t, pub.Addr(), mangos.ProtoSub)
	OK(t, pub.WaitSubscribers(Context(t), 1))
	payload, before := make([]byte, 512<<10), liveHeap()
	for pub.Publish(Within(t, 200*time.Millisecond), "t", payload) == nil {
		continue
	}
	heapWithin(t, "the peer", before, 4<<20)
}

func TestCloseRacesEveryCall(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	URL(t, "tcp") // its first call keeps some descriptors
	descriptors := procstat.Descriptors(os.Getpid())
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 1000 {
		scheme := everywhere[round%len(everywhere)]
		cfg, ctx := config(t), Context(t)
		cfg.Retain, cfg.Drop, cfg.PlainSP = round%3 == 0, round%5 == 0, round%11 < 3
		url := URL(t, scheme)
		pub, err := cfg.NewPublisher(ctx, url)
		OK(t, err)
		sub, err := cfg.NewSubscriber(ctx, url)
		OK(t, err)
		if round%2 == 0 {
			OK(t, pub.WaitSubscribers(ctx, 1))
		}
		inproc := URL(t, "inproc")
		calls := []func() error{
			func() error { return pub.Publish(ctx, "t", nil) },
			func() error { return pub.PublishTopics(ctx, []string{"a", "b"}, make([]byte, 50_000)) },
			func() error { return pub.Flush(ctx) },
			func() error { return pub.BreakLinks(ctx) },
			func() error { return pub.WaitSubscribers(ctx, 9) },
			func() error { return pub.Listen(ctx, "tcp://127.0.0.1:0") },
			func() error { _, err := sub.Recv(ctx); return err },
			func() error { return sub.Scan(ctx, func(_, _ []byte) error { return nil }) },
			func() error { return errors.Join(sub.Subscribe(ctx, "x*"), sub.Unsubscribe(ctx, "x*")) },
			func() error { return sub.WaitPublishers(ctx, 9) },
			func() error { return sub.Dial(ctx, inproc) },
			func() error { _, _, _ = pub.Stats(), sub.Stats(), pub.Addr(); return nil },
			pub.Close, pub.Close, sub.Close, sub.Close,
		}
		random.Shuffle(len(calls), func(i, j int) { calls[i], calls[j] = calls[j], calls[i] })
		var running sync.WaitGroup
		for _, call := range calls {
			running.Go(func() {
				if err := call(); err != nil && !errors.Is(err, pubsub.ErrClosed) && !errors.Is(err, pubsub.ErrGap) || errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("round %d on %s: %v", round, scheme, err)
				}
			})
		}
		if running.Wait(); t.Failed() {
			return
		}
		if now := procstat.Descriptors(os.Getpid()); now > descriptors {
			t.Fatalf("round %d on %s: %d descriptors, and %d before", round, scheme, now, descriptors)
		}
	}
}
