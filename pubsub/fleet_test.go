package pubsub_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/await"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/transport"
)

type stater interface{ Stats() pubsub.Stats }

func awaitStates(t *testing.T, s stater, want ...transport.EndpointState) {
	t.Helper()
	Eventually(t, fmt.Sprint("the endpoints are ", want), func() bool {
		return slices.EqualFunc(s.Stats().Endpoints, want, func(e transport.EndpointStats, state transport.EndpointState) bool { return e.State == state })
	})
}

func awaitLinks(t *testing.T, s stater, n int) {
	t.Helper()
	Eventually(t, fmt.Sprint("there are ", n, " links"), func() bool { return len(s.Stats().Peers) == n })
}

func TestEndpointsComeAndGo(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		cfg, ctx := config(t), Context(t)
		pub, sub := publisher(t, cfg, ""), subscriber(t, cfg, "")
		other := publisher(t, cfg, URL(t, "tcp"))
		if pub.Addr() != "" || sub.Addrs() != nil {
			t.Fatalf("the endpoints are %q and %q", pub.Addr(), sub.Addrs())
		}
		OK(t, errors.Join(pub.Listen(ctx, url), sub.Dial(ctx, other.Addr())))
		for n := range 2 {
			OK(t, errors.Join(sub.Dial(ctx, url), pub.WaitSubscribers(ctx, 1), send(t, pub, n, n+1, sized(8))))
			Eventually(t, "it has arrived", func() bool { return sub.Stats().Received == int64(n+1) })
			OK(t, errors.Join(sub.Remove(ctx, url), receive(t, sub, n, n+1, sized(8))))
			awaitLinks(t, pub, 0)
			publish(t, pub, "unheard", "")
		}
		Mentions(t, sub.Remove(ctx, url), "no such endpoint", url)

		// A publisher delivers first, and its address is then free.
		OK(t, errors.Join(sub.Dial(ctx, url), pub.WaitSubscribers(ctx, 1)))
		received := Go(t, func() error { return receive(t, sub, 0, 500, MixedSize) })
		OK(t, errors.Join(send(t, pub, 0, 500, MixedSize), pub.Remove(ctx, pub.Addr())))
		if received(); !IsPlain(t) {
			_ = gapOf(t, sub, 0)
		}
		OK(t, errors.Join(publisher(t, cfg, url).WaitSubscribers(ctx, 1), pub.Close(), other.WaitSubscribers(ctx, 1)))
		publish(t, other, "still", "here")
		expect(t, sub, "still=here")
		is(t, pub.Remove(ctx, url), pubsub.ErrClosed)
	})
}

func TestAKeptPlaceGoesOnAfterRemove(t *testing.T) {
	Each(t, []string{"tcp", "mem"}, func(t *testing.T, url string) {
		backlog := config(t)
		backlog.Backlog = true
		for _, cfg := range []pubsub.Config{with(config(t), "name", pubsub.Start{}), backlog, with(stored(t), "", pubsub.Oldest)} {
			ctx := Context(t)
			pub, sub := linked(t, cfg, url)
			OK(t, errors.Join(send(t, pub, 0, 10, sized(8)), receive(t, sub, 0, 3, sized(8)), sub.Remove(ctx, url)))
			OK(t, errors.Join(send(t, pub, 10, 20, sized(8)), sub.Dial(ctx, url), receive(t, sub, 3, 15, sized(8))))
			OK(t, errors.Join(pub.Remove(ctx, url), send(t, pub, 20, 30, sized(8)), pub.Listen(ctx, url), pub.WaitSubscribers(ctx, 1)))
			if OK(t, receive(t, sub, 15, 20, sized(8))); cfg.Store == "" {
				_ = gapOf(t, sub, 0)
			}
			OK(t, errors.Join(receive(t, sub, 20, 30, sized(8)), sub.Close(), pub.Close()))
		}
	})
}

func TestRemovingBothWaysToAPeer(t *testing.T) {
	t.Parallel()
	for _, order := range [][2]int{{0, 1}, {1, 0}} {
		for _, byPublisher := range []bool{false, true} {
			cfg, ctx, urls := config(t), Context(t), []string{URL(t, "tcp"), URL(t, "ipc")}
			cfg.UntilClose, cfg.StallTimeout = true, time.Second
			pub, sub := linked(t, cfg, urls[0])
			OK(t, errors.Join(pub.Listen(ctx, urls[1]), sub.Dial(ctx, urls[1])))
			awaitStates(t, sub, transport.Linked, transport.Standby)
			if byPublisher {
				received := Go(t, func() error { return receive(t, sub, 0, 700, sized(10_000)) })
				OK(t, errors.Join(send(t, pub, 0, 700, sized(10_000)), pub.Remove(ctx, urls[order[0]]), pub.Remove(ctx, urls[order[1]])))
				received()
			} else {
				OK(t, errors.Join(sub.Remove(ctx, urls[order[0]]), sub.Remove(ctx, urls[order[1]])))
				is(t, nextError(t, sub), io.EOF)
			}
		}
	}
}

func TestRemoveWorksInsideAnEvent(t *testing.T) {
	t.Parallel()
	for _, kind := range []transport.EventKind{pubsub.Disconnected, pubsub.Failed} {
		pub, cfg, removed := publisher(t, config(t), URL(t, "tcp")), config(t), make(chan error, 1)
		var sub *pubsub.Subscriber
		cfg.OnEvent = func(e pubsub.Event) {
			if e.Kind == kind {
				removed <- sub.Remove(Context(t), e.Endpoint)
			}
		}
		sub = subscriber(t, cfg, "")
		OK(t, errors.Join(sub.Dial(Context(t), pub.Addr()), pub.WaitSubscribers(Context(t), 1), pub.Close()))
		Eventually(t, "Remove has returned", func() bool { return len(removed) > 0 })
		OK(t, <-removed)
	}
}

func TestUntilCloseWithTwoWaysOrANameThatGoes(t *testing.T) {
	NeedLinux(t)
	t.Parallel()
	cfg, ctx, url := config(t), Context(t), URL(t, "tcp")
	cfg.UntilClose, cfg.StallTimeout = true, time.Second
	at := func(host string) string { return strings.Replace(url, "127.0.0.1", host, 1) }
	for _, killed := range []bool{false, true} {
		names.Set("short.test", "127.0.3.1", "127.0.3.2")
		pub, sub := publisher(t, cfg, at("127.0.3.1")), subscriber(t, cfg, "")
		proxy := NewProxy(t, pub.Addr(), 0)
		if killed {
			names.Set("short.test", "127.0.0.1")
			url = proxy.URL
		} else {
			OK(t, pub.Listen(ctx, at("127.0.3.2")))
		}
		OK(t, errors.Join(sub.DialAll(ctx, at("short.test")), pub.WaitSubscribers(ctx, 1), send(t, pub, 0, 1, sized(8)), receive(t, sub, 0, 1, sized(8))))
		if killed {
			proxy.Freeze()
			names.Set("short.test")
			_ = pub.Shutdown(Within(t, 0))
			_ = gapOf(t, sub, 0)
		} else {
			OK(t, errors.Join(sub.Dial(ctx, at("127.0.0.1")), sub.Remove(ctx, at("127.0.0.1")))) // which waits until both addresses were tried
			OK(t, pub.Close())
		}
		is(t, nextError(t, sub), io.EOF)
	}
}

func TestRemoveGivesUpWhenItsContextEnds(t *testing.T) {
	Both(t, []string{"tcp", "ipc"}, func(t *testing.T, url string) {
		pub, sub := linked(t, config(t), url)
		fill(t, pub, 100*time.Millisecond)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		Go(t, func() error {
			defer cancel()
			return await.Poll(Context(t), func() bool { return pub.Addr() == "" })
		})
		is(t, pub.Remove(ctx, url), context.Canceled)
		var err error
		for err == nil {
			err = nextError(t, sub)
		}
		is(t, err, pubsub.ErrGap)
	})
}

func TestTwoWaysToOneStreamDeliverOnce(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name    string
		schemes [2]string
		dials   [2]bool // the subscriber does
	}{
		{"the subscriber dials", [2]string{"tcp", "ipc"}, [2]bool{true, true}},
		{"in memory", [2]string{"mem", "inproc"}, [2]bool{true, true}},
		{"the publisher dials", [2]string{"ws", "tcp"}, [2]bool{false, false}},
		{"each dials the other", [2]string{"tcp", "tcp"}, [2]bool{true, false}},
		{"the first has a certificate", [2]string{"tls+tcp", "tcp"}, [2]bool{true, true}},
		{"the second has a certificate", [2]string{"tcp", "tls+tcp"}, [2]bool{true, true}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			var log Buffer
			cfg, ctx := with(config(t), "name", pubsub.Start{}), Context(t)
			cfg.Retain, cfg.Logger = true, log.Logger()
			pub, sub := publisher(t, cfg, ""), subscriber(t, cfg, "")
			urls := []string{URL(t, c.schemes[0]), URL(t, c.schemes[1])}
			connect := func(i int) {
				if c.dials[i] {
					OK(t, errors.Join(pub.Listen(ctx, urls[i]), sub.Dial(ctx, urls[i])))
				} else {
					OK(t, errors.Join(sub.Listen(ctx, urls[i]), pub.Dial(ctx, urls[i])))
				}
			}
			connect(0)
			OK(t, pub.WaitSubscribers(ctx, 1))
			Go(t, func() error { return send(t, pub, 0, 20_000, sized(500)) })
			connect(1)
			OK(t, receive(t, sub, 0, 5000, sized(500)))
			if !c.dials[1] {
				awaitStates(t, pub, map[bool]transport.EndpointState{true: transport.Listening, false: transport.Linked}[c.dials[0]], transport.Standby)
			}
			remove := pub.Remove
			if c.dials[0] {
				remove = sub.Remove
			}
			received := Go(t, func() error { return receive(t, sub, 5000, 20_000, sized(500)) })
			OK(t, remove(ctx, urls[0]))
			received()
			publish(t, pub, "end", "")
			if expect(t, sub, "end="); log.String() != "" || sub.Stats().Received != 20_001 {
				t.Errorf("%d have come, and the log has:\n%s", sub.Stats().Received, &log)
			}
		})
	}
}

func TestALinkMovesToAnotherCertificateWhileItsSubscriberIsBehind(t *testing.T) {
	t.Parallel()
	for _, schemes := range [][2]string{{"tcp", "tls+tcp"}, {"tls+tcp", "tcp"}} {
		cfg, ctx, from, to := config(t), Context(t), URL(t, schemes[0]), URL(t, schemes[1])
		cfg.Backlog, cfg.ManualAck = true, true
		pub, sub := linked(t, cfg, from)
		OK(t, errors.Join(send(t, pub, 0, 6, sized(8)), pub.Listen(ctx, to), sub.Dial(ctx, to)))
		Eventually(t, "they have arrived", func() bool { return sub.Stats().Received == 6 })
		OK(t, errors.Join(sub.Remove(ctx, from), send(t, pub, 6, 10, sized(8))))
		Eventually(t, "the rest has arrived", func() bool { return sub.Stats().Received == 10 })
		var got []pubsub.Message
		for n := range 10 {
			m, err := sub.Recv(ctx)
			if OK(t, errors.Join(err, Is(m.Payload, n, 8))); n >= 6 && schemes[1] == "tcp" && m.Peer.Cert != nil {
				t.Errorf("message %d is shown with a certificate that its link lacks", n)
			}
			got = append(got, m)
		}
		sub.Ack(got[1:]...)
		is(t, pub.WaitTaken(Within(t, 200*time.Millisecond)), context.DeadlineExceeded)
		sub.Ack(got[0])
		if OK(t, errors.Join(pub.WaitTaken(ctx), pub.Close())); pub.Stats().Accepted != 10 || pub.Stats().Lost > 0 {
			t.Errorf("%+v", pub.Stats().Traffic)
		}
	}
}

// A replica publishes on its own address, and subscribes to all that have the fleet's name.
type replica struct {
	ip  string
	pub *pubsub.Publisher
	sub *pubsub.Subscriber
}

func TestReplicasBehindOneName(t *testing.T) {
	NeedLinux(t) // for more loopback addresses than one
	t.Parallel()
	for _, scheme := range []string{"tcp", "wss"} {
		for _, reverse := range []bool{false, true} {
			t.Run(fmt.Sprint(scheme, reverse), func(t *testing.T) {
				t.Parallel()
				replicasBehindOneName(t, scheme, reverse)
			})
		}
	}
}

func replicasBehindOneName(t *testing.T, scheme string, reverse bool) {
	ctx, name := Context(t), fmt.Sprint(scheme, reverse, ".fleet.test")
	addr, err := address.Parse(URL(t, scheme))
	OK(t, err)
	at := func(host string) string { addr := addr; addr.Host = host; return addr.String() }
	defer names.Set(name)
	var fleet []replica
	var log Buffer
	join := func(ip string) {
		cfg := with(config(t), ip, pubsub.Start{})
		cfg.StallTimeout, cfg.Logger, cfg.TLS = 2*time.Second, log.Logger(), TLS().Clone()
		cfg.TLS.Certificates = []tls.Certificate{Authority().Issue(name)}
		r := replica{ip, publisher(t, cfg, ""), subscriber(t, cfg, "")}
		if fleet = append(fleet, r); reverse {
			OK(t, errors.Join(r.sub.Listen(ctx, at(ip)), r.pub.DialAll(ctx, at(name))))
		} else {
			OK(t, errors.Join(r.pub.Listen(ctx, at(ip)), r.sub.DialAll(ctx, at(name))))
		}
	}
	round := func(payload string) {
		t.Helper()
		var want []string
		for _, r := range fleet {
			awaitLinks(t, r.pub, len(fleet))
			publish(t, r.pub, r.ip, payload)
			want = append(want, r.ip+"="+payload)
		}
		for _, r := range fleet {
			var got []string
			for range fleet {
				m, err := r.sub.Recv(ctx)
				OK(t, err)
				got = append(got, m.Peer.Name+"="+string(m.Payload))
			}
			slices.Sort(got)
			same(t, got, want)
		}
	}

	for _, ip := range []string{"127.0.1.1", "127.0.1.2", "127.0.1.3"} {
		join(ip) // before the name exists
	}
	log.Await(t, "no such host")
	names.Set(name, "127.0.1.1", "127.0.1.2", "127.0.1.3")
	round("three")
	join("127.0.1.4")
	names.Set(name, "127.0.1.1", "127.0.1.2", "127.0.1.3", "127.0.1.4")
	round("one has joined")
	names.Fail(name)
	log.Await(t, "server misbehaving")
	round("the resolver is down")
	names.Set(name, "127.0.1.2", "127.0.1.3", "127.0.1.4")
	join("127.0.1.5")
	names.Set(name, "127.0.1.2", "127.0.1.3", "127.0.1.4", "127.0.1.5")
	// The first replica is off the list, and keeps the links that it has.
	first := fleet[0]
	awaitLinks(t, fleet[4].pub, map[bool]int{false: 5, true: 4}[reverse])
	publish(t, first.pub, "last", "words")
	for _, r := range fleet[:4] {
		expect(t, r.sub, "last=words")
	}
	OK(t, errors.Join(first.pub.Close(), first.sub.Close(), fleet[4].pub.Close(), fleet[4].sub.Close()))
	fleet = fleet[1:4]
	round("two have left")

	// Nobody goes on dialling it: a stranger there hears nothing for several times the longest pause.
	time.Sleep(time.Second)
	stranger, events := watched(t)
	stranger.Reverse = true
	subscriber(t, stranger, at(first.ip))
	if time.Sleep(1500 * time.Millisecond); len(events) > 0 {
		t.Errorf("the old address was dialled: %+v", <-events)
	}
	for _, r := range fleet {
		if stats := r.sub.Stats(); stats.Gaps > 0 {
			t.Errorf("%s has %+v", r.ip, stats.Traffic)
		}
	}
}

func TestANameWithTwoAddressesOfOnePublisherAndALateOne(t *testing.T) {
	NeedLinux(t)
	t.Parallel()
	cfg, ctx, url := config(t), Context(t), URL(t, "tcp")
	cfg.StallTimeout = time.Second
	at := func(host string) string { return strings.Replace(url, "127.0.0.1", host, 1) }
	pub, late, sub := publisher(t, cfg, at("127.0.2.1")), publisher(t, cfg, at("127.0.2.3")), subscriber(t, cfg, "")
	names.Set("twins.test", "127.0.2.1", "127.0.2.2")
	OK(t, errors.Join(pub.Listen(ctx, at("127.0.2.2")), sub.DialAll(ctx, at("twins.test")), pub.WaitSubscribers(ctx, 1)))
	OK(t, errors.Join(send(t, pub, 0, 100, sized(8)), receive(t, sub, 0, 100, sized(8)), send(t, late, 0, 7, sized(8))))
	names.Set("twins.test", "127.0.2.1", "127.0.2.2", "127.0.2.3")
	_ = gapOf(t, sub, 7)
	if e := sub.Stats().Endpoints; len(e) != 1 || e[0].Links != 2 || e[0].State != transport.Linked || sub.Stats().Received != 100 {
		t.Errorf("%+v", sub.Stats())
	}
	OK(t, sub.Remove(ctx, at("twins.test")))
	awaitLinks(t, pub, 0)
	awaitLinks(t, late, 0)
	for _, url := range []string{"ipc:///tmp/x", "mem://x", "tcp://*:5555", "tcp://host:0"} {
		Mentions(t, sub.DialAll(ctx, url), "a host and a port")
	}
}

func TestStatsTellOfEndpointsAndPeers(t *testing.T) {
	t.Parallel()
	cfg, url := config(t), URL(t, "tcp")
	cfg.StallTimeout = 2 * time.Second
	sub := subscriber(t, cfg, url)
	Eventually(t, "an attempt has failed", func() bool { return sub.Stats().Endpoints[0].Err != nil })
	awaitStates(t, sub, transport.Dialling)
	pub := publisher(t, cfg, url)
	awaitStates(t, sub, transport.Linked)
	awaitStates(t, pub, transport.Listening)
	Mentions(t, sub.Stats().Endpoints[0].Err, "refused")

	// Most of these don't fit the link, so the subscriber knows of them only by a heartbeat.
	start := time.Now()
	OK(t, pub.PublishBatch(Context(t), slices.Repeat([]pubsub.Message{{Topic: "n", Payload: Payload(0, 10_000)}}, 1000)))
	for range 11 {
		OK(t, nextError(t, sub))
	}
	for _, s := range []stater{pub, sub} {
		first := s.Stats().Peers[0].RoundTrip
		Eventually(t, "the lag is known, and the round trip measured again", func() bool {
			p := s.Stats().Peers[0]
			return p.Lag == 990 && p.RoundTrip > 0 && p.RoundTrip != first && p.RoundTrip < time.Since(start) && p.LastHeard.After(start) && p.Endpoint == url
		})
	}
	OK(t, sub.Close())
	awaitStates(t, sub, transport.Closed)
}

// It measures the heap, so it runs alone.
func TestRemovedEndpointsLeaveNothingBehind(t *testing.T) {
	pub, sub := publisher(t, config(t), URL(t, "tcp")), subscriber(t, atSource(t), "", "a")
	before := liveHeap()
	for range 3000 {
		OK(t, errors.Join(sub.Dial(t.Context(), pub.Addr()), sub.WaitPublishers(t.Context(), 1), sub.Remove(t.Context(), pub.Addr())))
	}
	// A dialler takes some kilobytes. The runtime itself keeps a few hundred for the goroutines that it has had.
	Eventually(t, "the heap is as before", func() bool { return liveHeap()-before < 2<<20 })
}
