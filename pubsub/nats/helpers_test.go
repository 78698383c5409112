package nats_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func TestMain(m *testing.M) {
	Overlap(Lighter(12))
	goleak.VerifyTestMain(m)
}

// config is quick to try again.
func config() pubsub.Config {
	cfg := pubsub.Config{Link: Link()}
	cfg.TLS, cfg.StallTimeout, cfg.HandshakeTimeout = nil, 4*time.Second, Patience
	return cfg
}

func named(name string) pubsub.Config {
	cfg := config()
	cfg.Name = name
	return cfg
}

// A scene is a server, with a client of nats.go's own and the URL of the stream S.
type scene struct {
	*loopback.Server
	dir, url string
	js       jetstream.JetStream
}

func newScene(t *testing.T, config string) scene {
	t.Parallel()
	server, dir := NATS(t, config)
	return scene{server, dir, server.URL() + "/S", client(t, server.URL())}
}

func client(t *testing.T, url string) jetstream.JetStream {
	conn, err := natsgo.Connect(url, natsgo.MaxReconnects(-1), natsgo.ReconnectWait(20*time.Millisecond))
	OK(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	OK(t, err)
	return js
}

func (s scene) create(t *testing.T, cfg jetstream.StreamConfig) jetstream.Stream {
	t.Helper()
	if cfg.Name = "S"; cfg.Subjects == nil {
		cfg.Subjects = []string{"S.>"}
	}
	stream, err := s.js.CreateStream(Context(t), cfg)
	OK(t, err)
	return stream
}

func (s scene) stream(t *testing.T) jetstream.Stream {
	t.Helper()
	stream, err := s.js.Stream(Context(t), "S")
	OK(t, err)
	return stream
}

func publisher(t *testing.T, cfg pubsub.Config, url string) *pubsub.Publisher {
	t.Helper()
	pub, err := cfg.NewPublisher(Context(t), url)
	OK(t, err)
	t.Cleanup(func() { _ = pub.Shutdown(t.Context()) }) // the context has ended, so it doesn't wait
	return pub
}

func subscriber(t *testing.T, cfg pubsub.Config, url string) *pubsub.Subscriber {
	t.Helper()
	sub, err := cfg.NewSubscriber(Context(t), url)
	OK(t, err)
	t.Cleanup(func() { _ = sub.Close() })
	return sub
}

const size = 40

func publish(t *testing.T, pub *pubsub.Publisher, from, to int) {
	t.Helper()
	ctx := Context(t)
	for n := from; n < to; n++ {
		OK(t, pub.Publish(ctx, "n", Payload(n, size)))
	}
}

func store(t *testing.T, pub *pubsub.Publisher, from, to int) {
	t.Helper()
	publish(t, pub, from, to)
	OK(t, pub.Flush(Context(t)))
}

func receive(t *testing.T, sub *pubsub.Subscriber, from, to int) (last pubsub.Message, err error) {
	ctx := Context(t)
	for n := from; n < to; n++ {
		if last, err = sub.Recv(ctx); err != nil {
			return last, fmt.Errorf("at %d: %w", n, err)
		} else if err = Is(last.Payload, n, size); err != nil {
			return last, err
		}
	}
	return last, nil
}

func expect(t *testing.T, sub *pubsub.Subscriber, from, to int) pubsub.Message {
	t.Helper()
	last, err := receive(t, sub, from, to)
	OK(t, err)
	return last
}

func expectGap(t *testing.T, sub *pubsub.Subscriber, missed int64, words ...string) {
	t.Helper()
	m, err := sub.Recv(Context(t))
	if gap, ok := errors.AsType[*pubsub.GapError](err); !ok || gap.Missed != missed {
		t.Fatalf("got message %d and %v, want a gap of %d", m.Seq, err, missed)
	}
	Mentions(t, err, words...)
}

func is(t *testing.T, err, want error, words ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
	Mentions(t, err, words...)
}
