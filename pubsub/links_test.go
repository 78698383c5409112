package pubsub_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/internal/netconn"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/pki"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/transport"
)

// watched returns a config, and a channel of its events that never blocks it.
func watched(t *testing.T) (pubsub.Config, <-chan pubsub.Event) {
	cfg, events := config(t), make(chan pubsub.Event, 100)
	cfg.OnEvent = func(e pubsub.Event) {
		if len(events) < cap(events) {
			events <- e
		}
	}
	return cfg, events
}

func nextEvent(t *testing.T, events <-chan pubsub.Event, kind transport.EventKind) pubsub.Event {
	t.Helper()
	for ctx := Context(t); ; {
		select {
		case e := <-events:
			if e.Kind == kind {
				return e
			}
		case <-ctx.Done():
			t.Fatalf("no %s event", kind)
		}
	}
}

func TestLinksHealWhileNobodyReceives(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		var log Buffer
		cfg, events := watched(t)
		cfg.Logger = log.Logger()
		sub := subscriber(t, cfg, url)
		for range 3 {
			nextEvent(t, events, pubsub.Failed)
		}
		if lines := strings.Count(log.String(), "\n"); lines != 1 {
			t.Errorf("one episode was logged as:\n%s", &log)
		}
		for round := range 3 {
			pub := publisher(t, config(t), url)
			OK(t, pub.WaitSubscribers(Context(t), 1))
			if e := nextEvent(t, events, pubsub.Connected); e.Endpoint != url || e.Peer.Addr == "" {
				t.Errorf("event: %+v", e)
			}
			publish(t, pub, "round", fmt.Sprint(round))
			if round == 0 { // the receiver reads the link itself, and then stays away
				expect(t, sub, "round=0")
			}
			OK(t, errors.Join(pub.Close(), nextEvent(t, events, pubsub.Disconnected).Err))
		}
		if expect(t, sub, "round=1", "round=2"); sub.Stats().Reconnects != 2 {
			t.Errorf("stats: %+v", sub.Stats())
		}
	})
}

func TestAddressInUseFailsAtOnce(t *testing.T) {
	Each(t, All, func(t *testing.T, url string) {
		pub, sub := linked(t, config(t), url)
		_, err := config(t).NewPublisher(Context(t), url)
		Mentions(t, err, "in use")
		publish(t, pub, "still", "here")
		expect(t, sub, "still=here")
	})
}

func TestAddressesAsUsersWriteThem(t *testing.T) {
	t.Parallel()
	pairs := [][2]string{
		{"tcp://*:0", "tcp://localhost:PORT"}, {"tcp://:0", ""}, {"tcp4://127.0.0.1:0", ""}, {"TCP://127.0.0.1:0/", ""},
		{"tcp://127.0.0.1:0", "tcp://127.0.0.1;127.0.0.1:PORT"}, {"tls+tcp4://*:0", ""}, {"ws://*:0", ""},
		{"ws4://127.0.0.1:0/a/b?c=d", ""}, {"wss://localhost:0/", ""}, {"unix" + strings.TrimPrefix(URL(t, "ipc"), "ipc"), ""},
	}
	if netconn.CanMeasureQueue { // on Linux
		pairs = append(pairs, [2]string{"tcp://lo:0", "tcp://lo;127.0.0.1:PORT"}, [2]string{fmt.Sprint("abstract://mangrove%20", os.Getpid()), ""})
	}
	if ln, err := new(net.ListenConfig).Listen(Context(t), "tcp6", "[::1]:0"); err == nil && ln.Close() == nil {
		pairs = append(pairs, [2]string{"tcp://[::1]:0", ""}, [2]string{"tcp6://*:0", ""}, [2]string{"wss6://[::1]:0", ""})
	}
	for _, p := range pairs {
		pub := publisher(t, config(t), p[0])
		dial := pub.Addr()
		if p[1] != "" {
			dial = strings.Replace(p[1], "PORT", dial[strings.LastIndex(dial, ":")+1:], 1)
		}
		sub := subscriber(t, config(t), dial)
		OK(t, sub.WaitPublishers(Context(t), 1))
		OK(t, pub.WaitSubscribers(Context(t), 1))
		publish(t, pub, "via", dial)
		expect(t, sub, "via="+dial)
	}
}

// The resolver is replaced for the whole process, so this test runs alone.
func TestNamesAreResolvedAtEachAttempt(t *testing.T) {
	defer func(r *net.Resolver) { net.DefaultResolver = r }(net.DefaultResolver)
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("no name server")
	}}
	cfg, events := watched(t)
	sub := subscriber(t, cfg, "tcp://not-yet.invalid:5555")
	for range 3 {
		Mentions(t, nextEvent(t, events, pubsub.Failed).Err, "not-yet.invalid")
	}
	Mentions(t, sub.WaitPublishers(Within(t, time.Millisecond), 1), "deadline exceeded", "not-yet.invalid")
	OK(t, sub.Close())
}

func TestIPCFile(t *testing.T) {
	t.Parallel()
	NeedLinux(t)
	url := URL(t, "ipc")
	path := strings.TrimPrefix(url, "ipc://")
	mode := func(want fs.FileMode) {
		t.Helper()
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Fatalf("the file is %v, %v; want mode %v", info, err, want)
		}
	}
	first := publisher(t, config(t), url)
	mode(0o600)
	OK(t, os.Remove(path))
	successor := publisher(t, pubsub.Config{IPCMode: 0o666}, url)
	OK(t, first.Close())
	mode(0o666)
	OK(t, successor.Close())
	_, err := os.Stat(path)
	is(t, err, fs.ErrNotExist)

	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	OK(t, err)
	stale.SetUnlinkOnClose(false)
	OK(t, stale.Close())
	linked(t, config(t), url)

	precious := filepath.Join(filepath.Dir(path), "precious")
	OK(t, os.WriteFile(precious, []byte("data"), 0o600))
	_, err = pubsub.NewPublisher(Context(t), "ipc://"+precious)
	if data, _ := os.ReadFile(precious); err == nil || string(data) != "data" {
		t.Errorf("listening on a plain file: %v, and it has %q", err, data)
	}
}

func TestMutualTLSAndAccept(t *testing.T) {
	Both(t, []string{"tls+tcp", "wss"}, func(t *testing.T, url string) {
		cfg, events := watched(t)
		cert := Authority().Issue("server")
		cfg.Retain = true
		cfg.TLS = &tls.Config{ClientCAs: Authority().Pool, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &cert, nil }}
		cfg.Accept = func(p *pubsub.Peer) error {
			if p.Cert.Subject.CommonName != "friend" {
				return errors.New("not a friend")
			}
			return nil
		}
		pub := publisher(t, cfg, url)
		publish(t, pub, "secret", "1")
		client := func(authority *pki.Authority, certs ...tls.Certificate) (*pubsub.Subscriber, <-chan pubsub.Event) {
			cfg, events := watched(t)
			cfg.TLS = &tls.Config{RootCAs: authority.Pool, Certificates: certs}
			return subscriber(t, cfg, url), events
		}
		refused := func(ours, theirs string, authority *pki.Authority, certs ...tls.Certificate) {
			t.Helper()
			sub, failures := client(authority, certs...)
			Mentions(t, nextEvent(t, failures, pubsub.Failed).Err, theirs)
			_, err := sub.Recv(Within(t, time.Millisecond))
			is(t, err, context.DeadlineExceeded)
			Mentions(t, err, theirs)
			for !strings.Contains(nextEvent(t, events, pubsub.Failed).Err.Error(), ours) {
				continue // an earlier client's
			}
			OK(t, sub.Close())
		}
		refused("certificate", "unknown authority", pki.New(), Authority().Issue("friend"))
		refused("didn't provide a certificate", "certificate required", Authority())
		refused("not a friend", "refused", Authority(), Authority().Issue("stranger"))
		if s := pub.Stats(); s.Accepted != 0 {
			t.Fatalf("something was sent to a refused peer: %+v", s)
		}

		sub, _ := client(Authority(), Authority().Issue("friend"))
		m, err := sub.Recv(Context(t))
		if OK(t, err); m.Peer.Cert.Subject.CommonName != "server" || pub.Stats().Peers[0].Peer.Cert.Subject.CommonName != "friend" {
			t.Errorf("peers: %+v and %+v", m.Peer, pub.Stats().Peers)
		}
	})
}

func TestAnUnverifiedCertificateIsNotShown(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.TLS = TLS().Clone()
	cfg.TLS.ClientAuth = tls.RequireAnyClientCert
	pub, _ := linked(t, cfg, URL(t, "tls+tcp"))
	if cert := pub.Stats().Peers[0].Peer.Cert; cert != nil {
		t.Errorf("the peer has the certificate of %v", cert.Subject)
	}
}

func TestAcceptRefusesOnEitherSide(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		cfg, events := watched(t)
		cfg.Accept = func(*pubsub.Peer) error { return errors.New("not today") }
		pub := publisher(t, pubsub.Config{Link: LinkFor(t), Backlog: true}, url)
		publish(t, pub, "held", "")
		sub := subscriber(t, cfg, url)
		if Mentions(t, nextEvent(t, events, pubsub.Failed).Err, "not today"); pub.Stats().Waiting != 1 || sub.Stats().Received != 0 {
			t.Errorf("stats: %+v and %+v", pub.Stats(), sub.Stats())
		}
	})
}

func TestASlowAcceptHoldsUpNobodyElse(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) { // on mem a constructor makes its links itself
		var asked atomic.Int64
		cfg, gate := config(t), make(chan struct{})
		defer close(gate)
		cfg.Accept = func(*pubsub.Peer) error {
			if asked.Add(1) == 1 {
				<-gate
			}
			return nil
		}
		pub := publisher(t, cfg, url)
		subscriber(t, config(t), url)
		Eventually(t, "the first is being vetted", func() bool { return asked.Load() > 0 })
		subscriber(t, config(t), url)
		OK(t, pub.WaitSubscribers(Context(t), 1))
		linked(t, config(t), URL(t, "inproc"))
	})
}

func TestAClosingListenerMakesNoLink(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		cfg, gate := config(t), make(chan struct{})
		defer close(gate)
		cfg.OnEvent = func(e pubsub.Event) {
			if e.Kind == pubsub.Disconnected {
				<-gate // this keeps Close from ending
			}
		}
		pub := publisher(t, cfg, url)
		cfg, events := watched(t)
		sub := subscriber(t, cfg, url)
		OK(t, pub.WaitSubscribers(Context(t), 1))
		Go(t, pub.Close)
		nextEvent(t, events, pubsub.Disconnected)
		if nextEvent(t, events, pubsub.Failed); sub.Stats().Reconnects > 0 {
			t.Errorf("stats: %+v", sub.Stats())
		}
	})
}

func TestWrongProtocolIsNamed(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		pub := publisher(t, config(t), url)
		cfg, events := watched(t)
		cfg.Reverse = true
		other := publisher(t, cfg, pub.Addr())
		nextEvent(t, events, pubsub.Failed)
		Mentions(t, other.WaitSubscribers(Within(t, time.Millisecond), 1), "PUB socket needs SUB")
	})
}

func TestAStrangerIsNoPartOfATimeout(t *testing.T) {
	Each(t, Wired, func(t *testing.T, url string) {
		cfg, events := watched(t)
		cfg.Reverse = true
		sub := subscriber(t, cfg, url)
		OK(t, Connect(t, url).Close())
		nextEvent(t, events, pubsub.Failed)
		if _, err := sub.Recv(Within(t, time.Millisecond)); err != context.DeadlineExceeded { //nolint:errorlint // nothing may be added
			t.Errorf("got %v", err)
		}
	})
}

func TestAFailedDialNeverReadsAsACleanEnd(t *testing.T) {
	t.Parallel()
	cfg, events := watched(t)
	cfg.Accept = func(*pubsub.Peer) error { return io.EOF }
	sub := subscriber(t, cfg, publisher(t, config(t), URL(t, "tcp")).Addr())
	nextEvent(t, events, pubsub.Failed)
	_, err := sub.Recv(Within(t, time.Millisecond))
	if Mentions(t, err, "refused"); errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}

func TestARefusedPeerTriesAgain(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		var attempts atomic.Int64
		cfg := config(t)
		cfg.Accept = func(*pubsub.Peer) error {
			if attempts.Add(1) == 1 {
				return errors.New("not yet")
			}
			return nil
		}
		publisher(t, config(t), url)
		OK(t, subscriber(t, cfg, url).WaitPublishers(Context(t), 1))
	})
}

func TestNoEndpointIsAddedAfterTheEnd(t *testing.T) {
	t.Parallel()
	pub, sub := linked(t, pubsub.Config{Link: LinkFor(t), UntilClose: true}, URL(t, "tcp"))
	OK(t, pub.Close())
	is(t, nextError(t, sub), io.EOF)
	is(t, sub.Dial(Context(t), URL(t, "tcp")), pubsub.ErrPeerLeft)
}

func TestShutdownHurriesAClose(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.Backlog, cfg.StallTimeout = true, time.Hour
	pub := publisher(t, cfg, URL(t, "tcp"))
	publish(t, pub, "t", "for nobody")
	closed := make(chan error)
	go func() { closed <- pub.Close() }()
	Eventually(t, "Close has begun", func() bool { return errors.Is(pub.Flush(Within(t, 0)), pubsub.ErrClosed) })
	is(t, pub.Shutdown(Within(t, time.Millisecond)), pubsub.ErrLost)
	is(t, <-closed, pubsub.ErrLost)
}

// A link is made again as soon as it ends, which may be before its peer has stopped listening.
func TestClosingInGoodOrderLogsNothing(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		var log Buffer
		cfg := config(t)
		cfg.Logger = log.Logger()
		pub := publisher(t, cfg, url)
		for range 10 {
			sub := subscriber(t, cfg, url)
			OK(t, errors.Join(sub.WaitPublishers(Context(t), 1), sub.Close()))
		}
		if OK(t, pub.Close()); log.String() != "" {
			t.Error(&log)
		}
	})
}
