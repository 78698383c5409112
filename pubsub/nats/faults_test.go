//go:build unix

package nats_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/mangrove-sp/mangrove/internal/await"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/nats"
)

// traffic publishes until stop is called, which checks that the subscriber has had all once and in order.
type traffic struct {
	confirmed atomic.Int64
	stop      func() (count int)
}

func startTraffic(t *testing.T, pub *pubsub.Publisher, sub *pubsub.Subscriber) *traffic {
	const step = 500
	var stopping atomic.Bool
	f, steps := new(traffic), make(chan int, 1<<16)
	published := Go(t, func() (err error) {
		defer close(steps)
		for n := 0; !stopping.Load() && err == nil && t.Context().Err() == nil; n += step {
			ctx := Context(t)
			for i := n; i < n+step && err == nil; i++ {
				err = pub.Publish(ctx, "n", Payload(i, size))
			}
			if err = errors.Join(err, pub.Flush(ctx)); err == nil {
				f.confirmed.Add(step)
				steps <- n
			}
		}
		return err
	})
	received := Go(t, func() error {
		for n := range steps {
			if last, err := receive(t, sub, n, n+step); err != nil || last.Seq != uint64(n+step) {
				return errors.Join(err, fmt.Errorf("the last of the step at %d has the number %d", n, last.Seq))
			}
		}
		return nil
	})
	f.stop = func() int {
		f.flows(t)
		stopping.Store(true)
		published()
		received()
		return int(f.confirmed.Load())
	}
	return f
}

func (f *traffic) flows(t *testing.T) {
	t.Helper()
	before := f.confirmed.Load()
	Eventually(t, "messages flow", func() bool { return f.confirmed.Load() >= before+1000 || t.Failed() })
}

func TestTheLeaderIsKilledAndFrozen(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"killed", "frozen", "stepping down"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			routes, nodes, addrs := []string{loopback.FreeAddr(), loopback.FreeAddr(), loopback.FreeAddr()}, map[string]*loopback.Server{}, []string(nil)
			for _, route := range routes {
				node, _ := NATS(t, fmt.Sprintf("cluster {name: c, listen: %q, routes: [\"nats://%s\"]}", route, strings.Join(routes, `", "nats://`)))
				nodes[strings.TrimPrefix(node.Addr, "127.0.0.1:")], addrs = node, append(addrs, node.Addr)
			}
			url, cfg := "nats://"+strings.Join(addrs, ",")+"/S", named("billing")
			cfg.HandshakeTimeout = 3 * time.Second
			var pub *pubsub.Publisher
			Eventually(t, "the cluster has formed", func() bool {
				var err error
				pub, err = cfg.NewPublisher(Context(t), url)
				return err == nil
			})
			defer pub.Shutdown(Within(t, 0)) //nolint:errcheck // Flush has reported all
			sub := subscriber(t, named("billing"), url)
			js := client(t, strings.Join(addrs, ","))
			f := startTraffic(t, pub, sub)
			f.flows(t)
			stream, err := js.Stream(Context(t), "S")
			if OK(t, err); stream.CachedInfo().Config.Replicas != 3 {
				t.Fatalf("the stream has %+v", stream.CachedInfo().Config)
			} else if !stream.CachedInfo().Config.AllowBatchPublish && os.Getenv("CI") != "true" {
				f.stop()
				t.Skip("an old server's replicas can drift apart: install nats-server 2.14 or later to run this test")
			}
			switch leader := nodes[stream.CachedInfo().Cluster.Leader]; fault {
			case "killed":
				leader.Stop()
				f.flows(t)
				OK(t, leader.Start())
			case "frozen":
				Freeze(t, leader.Process())
				f.flows(t)
				Thaw(t, leader.Process()) // with our messages still in its buffers
			default:
				for range 3 {
					_, err := js.Conn().RequestWithContext(Context(t), "$JS.API.STREAM.LEADER.STEPDOWN.S", nil)
					OK(t, err)
					f.flows(t)
				}
			}
			count := f.stop()
			Eventually(t, "the place is saved", func() bool { return takenBy(t, js) >= count-1 })
			OK(t, sub.Close())
			store(t, pub, count, count+10)
			if last := expect(t, subscriber(t, named("billing"), url), count, count+10); last.Seq != uint64(count+10) {
				t.Errorf("the stream has %d messages, of %d", last.Seq, count+10)
			}
		})
	}
}

func takenBy(t *testing.T, js jetstream.JetStream) (taken int) {
	ctx := Within(t, time.Second)
	if bucket, err := js.KeyValue(ctx, "S-names"); err == nil {
		if entry, err := bucket.Get(ctx, "YmlsbGluZw"); err == nil {
			_, rest, _ := strings.Cut(string(entry.Value()), `"taken":`)
			_, _ = fmt.Sscanf(rest, "%d", &taken)
		}
	}
	return taken
}

func TestTheServerRestarts(t *testing.T) {
	t.Parallel()
	for name, existing := range map[string]*jetstream.StreamConfig{
		"our stream": nil, "their stream": {}, "for longer than ids are kept": {Duplicates: 200 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			s, cfg, log := newScene(t, ""), named("billing"), new(Buffer)
			if cfg.Logger = log.Logger(); existing != nil {
				s.create(t, *existing)
			}
			f := startTraffic(t, publisher(t, cfg, s.url), subscriber(t, cfg, s.url))
			for range 2 {
				f.flows(t)
				s.Stop()
				time.Sleep(300 * time.Millisecond) // the outage
				OK(t, s.Start())
			}
			if count := f.stop(); s.stream(t).CachedInfo().State.Msgs != uint64(count) {
				t.Errorf("the stream has %+v, of %d", s.stream(t).CachedInfo().State, count)
			}
			Mentions(t, log, "connection attempt failed")
		})
	}
}

func TestBrokenConnectionsRepeatNothing(t *testing.T) {
	s := newScene(t, "")
	publisher(t, config(), s.url)
	via := func() string { return strings.Replace(NewProxy(t, "tcp://"+s.Addr, 6).URL, "tcp", "nats", 1) + "/S" }
	var pub *pubsub.Publisher
	var sub *pubsub.Subscriber
	cfg, pubURL, subURL := config(), via(), via()
	cfg.HandshakeTimeout = time.Second
	Eventually(t, "it has opened", func() bool { var err error; pub, err = cfg.NewPublisher(Context(t), pubURL); return err == nil })
	defer pub.Close()
	Eventually(t, "it has opened", func() bool { var err error; sub, err = cfg.NewSubscriber(Context(t), subURL); return err == nil })
	defer sub.Close()
	f := startTraffic(t, pub, sub)
	Eventually(t, "connections have broken", func() bool { return pub.Stats().Reconnects >= 3 })
	f.stop()
}

// A deafConn sends, and while deaf is set loses all that comes back, and then ends.
type deafConn struct {
	net.Conn
	deaf *atomic.Bool
}

func (c deafConn) Dial(network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(context.Background(), network, address)
	return deafConn{conn, c.deaf}, err
}

func (c deafConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.deaf.Load() {
		_ = await.Poll(context.Background(), func() bool { return !c.deaf.Load() }) // the test clears it
		return 0, net.ErrClosed
	}
	return n, err
}

func TestLostConfirmationsStoreNothingTwice(t *testing.T) {
	t.Parallel()
	for _, batches := range []bool{true, false} {
		for _, remembered := range []time.Duration{time.Minute, 100 * time.Millisecond} {
			t.Run(fmt.Sprint(batches, remembered), func(t *testing.T) {
				s, cfg, deaf := newScene(t, ""), config(), new(atomic.Bool)
				s.create(t, jetstream.StreamConfig{AllowBatchPublish: batches, Duplicates: remembered})
				cfg.Engine = nats.Engine{Options: []natsgo.Option{natsgo.SetCustomDialer(deafConn{deaf: deaf})}}
				pub, sub := publisher(t, cfg, s.url), subscriber(t, config(), s.url)
				store(t, pub, 0, 10)
				deaf.Store(true)
				defer deaf.Store(false)
				var batch []pubsub.Message
				for n := 10; n < 50; n++ {
					batch = append(batch, pubsub.Message{Payload: Payload(n, size)})
				}
				OK(t, pub.PublishBatch(Context(t), batch))
				expect(t, sub, 0, 50)
				time.Sleep(300 * time.Millisecond) // the shorter memory runs out
				deaf.Store(false)
				store(t, pub, 50, 60)
				expect(t, sub, 50, 60)
			})
		}
	}
}

func TestAStreamThatCannotSayWhatItHasHad(t *testing.T) {
	s, cfg, deaf := newScene(t, ""), config(), new(atomic.Bool)
	stream := s.create(t, jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy, Duplicates: 100 * time.Millisecond})
	cfg.Engine = nats.Engine{Options: []natsgo.Option{natsgo.SetCustomDialer(deafConn{deaf: deaf})}}
	pub := publisher(t, cfg, s.url)
	deaf.Store(true)
	defer deaf.Store(false)
	publish(t, pub, 0, 1)
	Eventually(t, "it is stored", func() bool { _, err := stream.GetMsg(Context(t), 1); return err == nil })
	time.Sleep(300 * time.Millisecond) // its id is forgotten
	deaf.Store(false)
	is(t, pub.Flush(Context(t)), pubsub.ErrLost, "stored twice")
	store(t, pub, 1, 2)
}

func TestASmallMessageDoesNotOvertakeOneThatDoesNotFit(t *testing.T) {
	s := newScene(t, "")
	stream := s.create(t, jetstream.StreamConfig{Discard: jetstream.DiscardNew, MaxBytes: 3000})
	pub, sub, sizes := publisher(t, config(), s.url), subscriber(t, config(), s.url), []int{1200, 1200, 1200, 8}
	var batch []pubsub.Message
	for n, size := range sizes {
		batch = append(batch, pubsub.Message{Payload: Payload(n, size)})
	}
	OK(t, pub.PublishBatch(Context(t), batch))
	is(t, pub.Flush(Context(t)), pubsub.ErrRefused, "maximum bytes")
	for n, size := range sizes {
		m, err := sub.Recv(Context(t))
		if OK(t, errors.Join(err, Is(m.Payload, n, size))); n == 1 {
			OK(t, stream.Purge(Context(t)))
		}
	}
}

func TestALostBucketIsMadeAgain(t *testing.T) {
	s := newScene(t, "")
	pub, sub := publisher(t, config(), s.url), subscriber(t, named("billing"), s.url)
	OK(t, s.js.DeleteKeyValue(Context(t), "S-names"))
	store(t, pub, 0, 10)
	expect(t, sub, 0, 5)
	OK(t, sub.Close())
	expect(t, subscriber(t, named("billing"), s.url), 5, 10)
}

func TestAPurgeIsACountedGap(t *testing.T) {
	s := newScene(t, "")
	pub, sub := publisher(t, config(), s.url), subscriber(t, named("late"), s.url)
	store(t, pub, 0, 10)
	expect(t, sub, 0, 10)
	OK(t, sub.Close())
	store(t, pub, 10, 30)
	OK(t, errors.Join(s.stream(t).Purge(Context(t), jetstream.WithPurgeSequence(16)), s.stream(t).DeleteMsg(Context(t), 20), s.stream(t).DeleteMsg(Context(t), 30)))
	sub = subscriber(t, named("late"), s.url)
	expectGap(t, sub, 5, "purged")
	expect(t, sub, 15, 19)
	expectGap(t, sub, 1, "deleted")
	expect(t, sub, 20, 29)
	expectGap(t, sub, 1, "deleted")
}

func TestAPurgeUnderALaggingSubscriberIsToldWithoutFurtherMessages(t *testing.T) {
	s := newScene(t, "")
	pub, sub := publisher(t, config(), s.url), subscriber(t, config(), s.url)
	const count = 200
	for n := range count {
		OK(t, pub.Publish(Context(t), "", Payload(n, 256<<10)))
	}
	OK(t, errors.Join(pub.Flush(Context(t)), s.stream(t).Purge(Context(t))))
	for n := 0; ; n++ {
		m, err := sub.Recv(Context(t))
		if gap, ok := errors.AsType[*pubsub.GapError](err); ok && int(gap.Missed) == count-n {
			return
		}
		OK(t, errors.Join(err, Is(m.Payload, n, 256<<10)))
	}
}

func TestADeletedStream(t *testing.T) {
	s := newScene(t, "")
	pub, live, away := publisher(t, config(), s.url), subscriber(t, named("live"), s.url), subscriber(t, named("away"), s.url)
	store(t, pub, 0, 10)
	before := expect(t, live, 0, 10)
	expect(t, away, 0, 5)
	OK(t, errors.Join(away.Close(), s.js.DeleteStream(Context(t), "S")))
	publish(t, pub, 10, 30)
	is(t, pub.Flush(Context(t)), pubsub.ErrRefused, "stream S has been deleted")
	expectGap(t, live, 0, "stream S has been deleted")

	away = subscriber(t, named("away"), s.url) // it makes the stream again
	expectGap(t, away, 0, "deleted")
	expect(t, away, 10, 30)
	if after := expect(t, live, 10, 30); after.Seq != 20 || after.Peer.Stream == before.Peer.Stream {
		t.Errorf("it ends at %d in %s, after %s", after.Seq, after.Peer.Stream, before.Peer.Stream)
	}
	OK(t, errors.Join(pub.Close(), live.Close()))
	store(t, publisher(t, config(), s.url), 30, 31)
	expect(t, subscriber(t, named("live"), s.url), 30, 31)
}

func TestAFullStreamLosesNothing(t *testing.T) {
	s := newScene(t, "")
	publisher(t, config(), s.url)
	full := s.stream(t).CachedInfo().Config
	full.Discard, full.MaxMsgs = jetstream.DiscardNew, 100
	stream, err := s.js.UpdateStream(Context(t), full)
	OK(t, err)
	pub, sub := publisher(t, config(), s.url), subscriber(t, config(), s.url)
	publish(t, pub, 0, 150)
	is(t, pub.Flush(Context(t)), pubsub.ErrRefused, "maximum messages exceeded")
	expect(t, sub, 0, 100)
	OK(t, stream.Purge(Context(t)))
	expect(t, sub, 100, 150)
	Eventually(t, "Flush works again", func() bool { return pub.Flush(Context(t)) == nil })
	publish(t, pub, 150, 250)
	is(t, pub.Close(), pubsub.ErrLost, "maximum messages exceeded")
}

// As after a power failure, or when a backup is restored.
func TestAStreamThatGoesBackIsAGap(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]int{"and stays behind": 0, "and has overtaken the subscriber": 15} {
		t.Run(name, func(t *testing.T) {
			s, backup := newScene(t, ""), filepath.Join(t.TempDir(), "copy")
			data := filepath.Join(s.dir, "jetstream")
			sub := subscriber(t, named("billing"), s.url)
			store(t, publisher(t, config(), s.url), 0, 10)
			s.Stop()
			OK(t, errors.Join(os.CopyFS(backup, os.DirFS(data)), s.Start()))
			store(t, publisher(t, config(), s.url), 10, 20)
			expect(t, sub, 0, 20)
			s.Stop()
			elsewhere, err := loopback.StartNATS("nats-server", filepath.Dir(backup), "", "") // where the subscriber can't see it
			elsewhere.Stop()
			restored := filepath.Join(filepath.Dir(backup), "jetstream")
			OK(t, errors.Join(err, os.RemoveAll(restored), os.Rename(backup, restored), elsewhere.Start()))
			t.Cleanup(elsewhere.Stop)
			store(t, publisher(t, config(), elsewhere.URL()+"/S"), 100, 100+meanwhile)
			elsewhere.Stop()
			OK(t, errors.Join(os.RemoveAll(data), os.Rename(restored, data), s.Start()))
			expectGap(t, sub, 0, "lost messages")
			OK(t, sub.Close())
			store(t, publisher(t, config(), s.url), 100+meanwhile, 120)
			expect(t, subscriber(t, named("billing"), s.url), 100+min(meanwhile, 10), 120)
		})
	}
}

// waits returns once a subscriber has been told that another has its name.
func waits(t *testing.T, sub *pubsub.Subscriber) {
	t.Helper()
	Eventually(t, "it is told of its rival", func() bool {
		_, err := sub.Recv(Within(t, 50*time.Millisecond))
		return errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "connected already")
	})
}

// deposed returns a subscriber that has lost its name while it was frozen, and its successor. They have had 11 messages.
func deposed(t *testing.T, s scene, pub *pubsub.Publisher) (first, second *pubsub.Subscriber) {
	proxy := NewProxy(t, "tcp://"+s.Addr, 0)
	first = subscriber(t, named("billing"), strings.Replace(proxy.URL, "tcp", "nats", 1)+"/S")
	store(t, pub, 0, 11)
	expect(t, first, 0, 11)
	Eventually(t, "the place is saved", func() bool { return takenBy(t, s.js) == 10 })
	proxy.Freeze()
	second = subscriber(t, named("billing"), s.url)
	expect(t, second, 10, 11)
	proxy.HangUp()
	waits(t, first)
	return first, second
}

func TestAFrozenHolderLosesItsName(t *testing.T) {
	s := newScene(t, "")
	pub := publisher(t, config(), s.url)
	first, second := deposed(t, s, pub)
	is(t, pub.WaitSubscribers(Within(t, 500*time.Millisecond), 2), context.DeadlineExceeded)
	store(t, pub, 11, 20)
	expect(t, second, 11, 15)
	OK(t, second.Close())
	expect(t, first, 15, 20)
	OK(t, pub.WaitSubscribers(Context(t), 1))
}

func TestAFormerHolderGoesOnAtThePlaceInANewStream(t *testing.T) {
	s := newScene(t, "")
	first, second := deposed(t, s, publisher(t, config(), s.url))
	OK(t, s.js.DeleteStream(Context(t), "S"))
	store(t, publisher(t, config(), s.url), 0, 10)
	expectGap(t, second, 0, "deleted")
	expect(t, second, 0, 5)
	OK(t, second.Close())
	expectGap(t, first, 0, "deleted")
	expect(t, first, 5, 10)
}

// A hookedConn shows its hook all that it is about to send.
type hookedConn struct {
	net.Conn
	hook func(sent string)
}

func hooked(cfg pubsub.Config, hook func(sent string)) pubsub.Config {
	cfg.Engine = nats.Engine{Options: []natsgo.Option{natsgo.SetCustomDialer(hookedConn{hook: hook})}}
	return cfg
}

func (c hookedConn) Dial(network, address string) (conn net.Conn, err error) {
	c.Conn, err = new(net.Dialer).DialContext(context.Background(), network, address)
	return &c, err // nats.go compares it
}

func (c hookedConn) Write(p []byte) (int, error) {
	c.hook(string(p))
	return c.Conn.Write(p)
}

const writesPlace = "PUB $KV.S-names."

func TestTheLoserOfARaceForANewNameGoesOnAtItsPlace(t *testing.T) { loseARace(t, pubsub.Start{}) }

// loseARace checks that a subscriber with this Start goes on after a rival that was quicker to a new name.
func loseARace(t *testing.T, start pubsub.Start) {
	s := newScene(t, "")
	store(t, publisher(t, config(), s.url), 0, 10)
	var claiming, beaten atomic.Bool
	defer beaten.Store(true)
	cfg := hooked(named("billing"), func(sent string) {
		if strings.Contains(sent, writesPlace) {
			claiming.Store(true)
			_ = await.Poll(context.Background(), beaten.Load) // the test sets it
		}
	})
	cfg.Start = start
	var loser *pubsub.Subscriber
	opened := Go(t, func() (err error) {
		loser, err = cfg.NewSubscriber(Context(t), s.url)
		return err
	})
	Eventually(t, "it is claiming the name", claiming.Load)
	early := named("billing")
	early.Start = pubsub.Oldest
	winner := subscriber(t, early, s.url)
	beaten.Store(true)
	opened()
	defer loser.Close()
	expect(t, winner, 0, 4)
	OK(t, winner.Close())
	expect(t, loser, 4, 10)
}

func TestAStandbyWaitsForItsHolderAfterARestart(t *testing.T) {
	const grace = 3 * time.Second // for the holder
	t.Parallel()
	for name, outage := range map[string]time.Duration{"short": 0, "longer than a question and the grace": 2*grace + 500*time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "")
			var late, doomed atomic.Bool
			var asked atomic.Int64
			defer late.Store(false)
			holder := subscriber(t, hooked(named("billing"), func(sent string) {
				if strings.HasPrefix(sent, "CONNECT") {
					_ = await.Poll(context.Background(), func() bool { return !late.Load() }) // the test clears it
				}
			}), s.url)
			patient := named("billing")
			patient.StallTimeout = 10 * grace
			standby := subscriber(t, hooked(patient, func(sent string) {
				if !strings.Contains(sent, "PUB _MANGROVE.S.") {
					return
				} else if asked.Add(1); doomed.Load() { // the server dies with a question on its way
					s.Stop()
					doomed.Store(false)
				}
			}), s.url)
			waits(t, standby)

			late.Store(true)
			doomed.Store(true)
			Eventually(t, "the server has died", func() bool { return !doomed.Load() })
			time.Sleep(outage)
			before := asked.Load()
			OK(t, s.Start())
			Eventually(t, "the standby has asked in vain, and asks again", func() bool { return asked.Load() >= before+2 })
			late.Store(false)
			store(t, publisher(t, config(), s.url), 0, 10)
			expect(t, holder, 0, 10)
			waits(t, standby)
		})
	}
}

func TestAnOldRefusalDoesNotExplainASilence(t *testing.T) {
	t.Parallel()
	server, _ := NATS(t, `authorization {users: [{user: app, password: p, permissions: {subscribe: {deny: "_MANGROVE.>"}}}]}`)
	proxy, cfg, causes := NewProxy(t, "tcp://"+server.Addr, 0), config(), make(chan error, 1)
	var frozen, away, back atomic.Bool
	cfg.OnEvent = func(e pubsub.Event) {
		if e.Kind == pubsub.Disconnected {
			away.Store(true)
		} else if e.Kind == pubsub.Connected && away.Load() {
			back.Store(true)
		}
		if e.Err != nil && frozen.CompareAndSwap(true, false) {
			causes <- e.Err
		}
	}
	pub := publisher(t, cfg, strings.Replace(proxy.URL, "tcp://", "nats://app:p@", 1)+"/S")
	store(t, pub, 0, 1)
	proxy.HangUp() // the next connection is refused the same subscription anew
	Eventually(t, "it is back", back.Load)
	frozen.Store(true)
	proxy.Freeze()
	publish(t, pub, 1, 2)
	Eventually(t, "the silence is reported", func() bool { return len(causes) > 0 })
	if cause := <-causes; errors.Is(cause, natsgo.ErrPermissionViolation) {
		t.Errorf("the cause is %v", cause)
	}
}
