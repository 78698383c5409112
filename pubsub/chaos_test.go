package pubsub_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/internal/address"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// proxy relays to url, splitting and stalling the stream, and resetting each of
// the first connections at a seeded place. It returns its own URL.
func proxy(t *testing.T, url string, cuts int) string {
	target, err := address.Parse(url)
	OK(t, err)
	ln, err := new(net.ListenConfig).Listen(Context(t), "tcp", "127.0.0.1:0")
	OK(t, err)
	var running sync.WaitGroup
	t.Cleanup(func() { _ = ln.Close(); running.Wait() })
	relay := func(from, to *net.TCPConn, seed uint64, cut bool) {
		random := rand.New(rand.NewPCG(seed, 7))
		left := 5000 + random.IntN(1<<random.IntN(21))
		if seed%8 < 2 {
			left = random.IntN(500) // inside the handshake, perhaps
		}
		buf := make([]byte, 64<<10)
		for !cut || left > 0 {
			n, err := from.Read(buf[:1+random.IntN(1<<random.IntN(17))])
			if _, failed := to.Write(buf[:n]); err != nil || failed != nil {
				break
			}
			if left -= n; random.IntN(100) == 0 {
				time.Sleep(2 * time.Millisecond) // the stall
			}
		}
		for _, c := range []*net.TCPConn{from, to} {
			_, _ = c.SetLinger(0), c.Close()
		}
	}
	running.Go(func() {
		for i := 0; ; i++ {
			in, err := ln.Accept()
			if err != nil {
				return
			}
			out, err := new(net.Dialer).DialContext(t.Context(), "tcp", target.HostPort())
			if err != nil {
				_ = in.Close()
				continue
			}
			running.Go(func() { relay(in.(*net.TCPConn), out.(*net.TCPConn), uint64(2*i), i < cuts) })
			running.Go(func() { relay(out.(*net.TCPConn), in.(*net.TCPConn), uint64(2*i+1), i < cuts) })
		}
	})
	return strings.Replace(url, target.HostPort(), ln.Addr().String(), 1)
}

func TestThroughAFaultyProxy(t *testing.T) {
	Each(t, []string{"tcp", "tls+tcp", "ws", "wss"}, func(t *testing.T, url string) {
		for _, reverse := range []bool{false, true} {
			cfg := config()
			cfg.Reverse, cfg.Backlog = reverse, true
			pubURL, subURL := url, proxy(t, url, 15)
			if reverse {
				url = URL(t, url[:strings.Index(url, ":")])
				subURL, pubURL = url, proxy(t, url, 15)
			}
			pub, sub := publisher(t, cfg, pubURL), subscriber(t, cfg, subURL)
			ctx, stop := context.WithCancel(Context(t))
			sending := Go(t, func() error {
				for n := 0; pub.Publish(ctx, "n", Payload(n, MixedSize(n))) == nil; n++ {
					continue
				}
				return nil
			})

			// Any hole must follow a gap, and the last link must carry a long clean run.
			next, afterGap, clean := 0, false, 0
			for m, err := range sub.Messages(ctx) {
				if errors.Is(err, pubsub.ErrGap) {
					afterGap, clean = true, 0
					continue
				}
				n, damaged := Number(m.Payload)
				OK(t, errors.Join(err, damaged, Is(m.Payload, n, MixedSize(n))))
				if n < next || n > next && !afterGap && next > 0 {
					t.Fatalf("reverse %v: got message %d, want %d", reverse, n, next)
				}
				if next, afterGap, clean = n+1, false, clean+1; clean == 2000 {
					break
				}
			}
			stop()
			sending()
			if balanced(t, pub.Stats()); sub.Stats().Gaps < 8 {
				t.Errorf("the proxy did too little: %+v", sub.Stats())
			}
		}
	})
}
