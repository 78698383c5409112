package nats_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/nats"
)

// A slowConn's writes take time, once slow is set.
type slowConn struct {
	net.Conn
	slow              *atomic.Bool
	perWrite, perByte time.Duration
}

func (c slowConn) Dial(network, address string) (_ net.Conn, err error) {
	c.Conn, err = new(net.Dialer).DialContext(context.Background(), network, address)
	return c, err
}

func (c slowConn) Write(p []byte) (int, error) {
	if c.slow.Load() {
		time.Sleep(c.perWrite + c.perByte*time.Duration(len(p)))
	}
	return c.Conn.Write(p)
}

// In each case one block of the send buffer takes longer than the StallTimeout.
func TestCloseWaitsForAStreamThatIsSlowButSteady(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stream jetstream.StreamConfig
		conn   slowConn
		size   int
	}{
		"one message at a time": {jetstream.StreamConfig{Discard: jetstream.DiscardNew}, slowConn{perWrite: 10 * time.Millisecond}, size},
		"on a narrow link":      {jetstream.StreamConfig{AllowBatchPublish: true}, slowConn{perByte: 5 * time.Microsecond}, 2000},
	} {
		t.Run(name, func(t *testing.T) {
			s, cfg := newScene(t, ""), config()
			s.create(t, c.stream)
			c.conn.slow = new(atomic.Bool)
			cfg.Engine = nats.Engine{Options: []natsgo.Option{natsgo.SetCustomDialer(c.conn)}}
			pub, batch := publisher(t, cfg, s.url), make([]pubsub.Message, 500)
			for _, size := range []int{900 << 10, 900 << 10, 8} { // the blocks grow
				OK(t, errors.Join(pub.Publish(Context(t), "", Payload(0, size)), pub.Flush(Context(t))))
			}
			for n := range batch {
				batch[n].Payload = Payload(n, c.size)
			}
			c.conn.slow.Store(true)
			OK(t, errors.Join(pub.PublishBatch(Context(t), batch), pub.Close()))
			if stored := s.stream(t).CachedInfo().State.Msgs; stored != 503 {
				t.Errorf("the stream has %d messages", stored)
			}
		})
	}
}
