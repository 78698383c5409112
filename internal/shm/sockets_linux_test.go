//go:build !portable

package shm_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/shm"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func open(t *testing.T, cfg pubsub.Config, listen, dial string) (*pubsub.Publisher, *pubsub.Subscriber) {
	pub, err := cfg.NewPublisher(Context(t), listen)
	OK(t, err)
	sub, err := cfg.NewSubscriber(Context(t), dial, "n*")
	OK(t, errors.Join(err, pub.WaitSubscribers(Context(t), 1), sub.WaitPublishers(Context(t), 1)))
	t.Cleanup(func() {
		_, _ = sub.Close(), pub.Shutdown(t.Context())
		Eventually(t, "all is unmapped", func() bool { return regions(t) == 0 })
	})
	return pub, sub
}

func regions(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/maps")
	OK(t, err)
	return bytes.Count(maps, []byte("memfd:mangrove"))
}

func carries(t *testing.T, pub *pubsub.Publisher, sub *pubsub.Subscriber) {
	ctx := Context(t)
	defer Go(t, func() (err error) {
		for n := 0; n < 1000 && err == nil; n++ {
			err = pub.Publish(ctx, "n", Payload(n, MixedSize(n)))
		}
		return err
	})()
	for n := range 1000 {
		m, err := sub.Recv(ctx)
		OK(t, errors.Join(err, Is(m.Payload, n, MixedSize(n))))
	}
}

func proxy(t *testing.T, to string) string {
	url := URL(t, "ipc")
	ln, err := new(net.ListenConfig).Listen(Context(t), "unix", strings.TrimPrefix(url, "ipc://"))
	OK(t, err)
	var running sync.WaitGroup
	t.Cleanup(func() { _ = ln.Close(); running.Wait() })
	running.Go(func() {
		for in, err := ln.Accept(); err == nil; in, err = ln.Accept() {
			out, err := new(net.Dialer).DialContext(t.Context(), "unix", strings.TrimPrefix(to, "ipc://"))
			if err != nil {
				_ = in.Close()
				continue
			}
			running.Go(func() { _, _ = io.Copy(out, in); _ = out.Close() })
			running.Go(func() { _, _ = io.Copy(in, out); _ = in.Close() })
		}
	})
	return url
}

func TestALinkSharesMemoryWhereItCan(t *testing.T) {
	for name, c := range map[string]struct {
		plain, proxied bool
		links          int32
		regions        int
	}{
		"by default": {links: 32, regions: 2}, "not when plain": {plain: true, links: 32}, "not through a proxy": {proxied: true, links: 32},
		"not at the dialler's limit": {links: 0}, "not at the listener's limit": {links: 1},
	} {
		t.Run(name, func(t *testing.T) {
			defer shm.MaxLinks.Store(shm.MaxLinks.Swap(c.links))
			cfg, url := pubsub.Config{Link: Link()}, URL(t, "ipc")
			dial := url
			if cfg.PlainSP = c.plain; c.proxied {
				dial = proxy(t, url)
			}
			pub, sub := open(t, cfg, url, dial)
			if carries(t, pub, sub); regions(t) != c.regions || (sub.Stats().Peers[0].Peer.Stream == "") != c.plain {
				t.Errorf("%d regions, and the peer is %+v", regions(t), sub.Stats().Peers[0].Peer)
			}
		})
	}
}

func TestAPeerThatScribblesIsDropped(t *testing.T) {
	for name, scribble := range map[string]func(region []byte){
		"the counters": func(region []byte) { copy(region, bytes.Repeat([]byte{0xee}, shm.Header)) },
		"a length that has been checked": func(region []byte) {
			binary.BigEndian.PutUint64(region[bytes.Index(region, []byte("n|second"))-wire.Head:], 1<<40)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var log Buffer
			cfg, url, ctx := pubsub.Config{Link: Link()}, URL(t, "ipc"), Context(t)
			cfg.Logger = log.Logger()
			pub, sub := open(t, cfg, url, url)
			OK(t, pub.Listen(ctx, "tcp://127.0.0.1:0"))
			other, err := cfg.NewSubscriber(ctx, pub.Addrs()[1])
			OK(t, errors.Join(err, pub.WaitSubscribers(ctx, 2)))
			defer other.Close()
			OK(t, sub.Subscribe(ctx, "*")) // one that filters soon copies what waits out of the shared memory
			OK(t, errors.Join(pub.Publish(ctx, "n", []byte("first")), pub.Publish(ctx, "n", []byte("second"))))
			Eventually(t, "both have arrived", func() bool { return sub.Stats().Received == 2 })
			shm.Scribble(scribble)
			OK(t, pub.Publish(ctx, "n", []byte("third")))
			for _, want := range []string{"first", "second", "third"} {
				if m, err := other.Recv(ctx); err != nil || string(m.Payload) != want {
					t.Fatalf("the other subscriber got %q, %v", m.Payload, err)
				}
			}
			Go(t, func() error { // it ends with the subscriber
				for errors.Is(sub.Scan(ctx, func(_, _ []byte) error { return nil }), pubsub.ErrGap) {
					continue
				}
				return nil
			})
			log.Await(t, wire.ErrScribbled.Error())
			Eventually(t, "a new link is made", func() bool { return sub.Stats().Reconnects > 0 })
			OK(t, sub.Close())
		})
	}
}

// What a scribbler makes of its own messages is its business. They only must do no harm.
func TestNoScribbleCrashesASocket(t *testing.T) {
	cfg, url := pubsub.Config{Link: Link()}, URL(t, "ipc")
	cfg.StallTimeout = 100 * time.Millisecond
	pub, sub := open(t, cfg, url, url)
	ctx, stop := context.WithCancel(Context(t))
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			_ = pub.Publish(ctx, []string{"n", "unwanted"}[n%2], Payload(n%1000, 8+n%200))
		}
	})
	running.Go(func() {
		for batch := make([]pubsub.Message, 3000); ctx.Err() == nil; time.Sleep(time.Millisecond) { // so that some of it queues
			_, _ = sub.RecvBatch(ctx, batch)
		}
	})
	random := rand.New(rand.NewPCG(1, 2))
	for sub.Stats().Reconnects < 30 && await.Pause(ctx, time.Millisecond) == nil {
		shm.Scribble(func(region []byte) {
			if random.IntN(4) == 0 {
				region[random.IntN(shm.Header/128)*128+random.IntN(5)] = byte(random.IntN(9))
				return
			}
			for data := region[len(region)/2:]; random.IntN(300) > 0; {
				data[random.IntN(len(data))] = byte(random.IntN(256))
			}
		})
	}
	if stats := sub.Stats(); ctx.Err() != nil || stats.Gaps == 0 || stats.Received < 1000 {
		t.Errorf("%v: %+v", ctx.Err(), stats)
	}
}
