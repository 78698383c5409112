package pubsub

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// An engine becomes one link of the socket, through the streams in this file.

// engineAhead is generous, because a broker can't slow a publisher down and
// drops a subscriber that doesn't read.
const engineAhead = 128 << 20

// A bridge is the life cycle of an engine's stream.
type bridge struct {
	wire.Stream
	ctx     context.Context
	cancel  context.CancelFunc
	busy    sync.Mutex // held during Send and Receive
	session Session
	once    sync.Once
}

func newBridge(stream wire.Stream, session Session) *bridge {
	b := &bridge{Stream: stream, session: session}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

func (b *bridge) Abort() { _ = b.Close() }

func (b *bridge) Close() error {
	b.once.Do(func() {
		b.cancel()
		_ = b.Stream.Close()
		b.busy.Lock()
		defer b.busy.Unlock()
		_ = b.session.Close() // every message is accounted for by now
	})
	return nil
}

func (e *endpoints) attach(session Session, stream wire.Stream, url string) {
	if url = address.Redact(url); url == "" {
		url = "engine"
	}
	e.engine = session
	e.socket.Attach(stream, url, engineAhead)
}

func (p *Publisher) openEngine(ctx context.Context, url string, c Config) error {
	c.Link = p.socket.Link()
	sender, err := c.Engine.OpenSender(ctx, url, c)
	if err == nil {
		p.attach(sender, &sendBridge{bridge: newBridge(wire.NewConduit(0).Sender(), sender), sender: sender, format: p.format}, url)
	}
	return err
}

type sendBridge struct {
	*bridge
	sender  Sender
	format  filter.Format
	topics  inbox.Topics
	batch   []Message
	batches atomic.Int64
}

func (b *sendBridge) Write(run wire.Run) error {
	b.busy.Lock()
	defer b.busy.Unlock()
	if err := b.ctx.Err(); err != nil {
		return err
	}
	b.batch = b.batch[:0]
	for body := range run.Bodies() {
		topic, payload := b.format.Split(body)
		b.batch = append(b.batch, Message{Topic: b.topics.String(topic), Payload: payload})
	}
	defer b.batches.Add(1)
	err := b.sender.Send(b.ctx, b.batch)
	if err != nil && b.ctx.Err() == nil {
		return &wire.Skip{Cause: err}
	}
	return err
}

func (*sendBridge) TryWrite(wire.Run) bool                    { return false }
func (b *sendBridge) Progress() (mark int64, undelivered int) { return b.batches.Load(), 0 }

func (s *Subscriber) openEngine(ctx context.Context, url string, c Config, patterns []filter.Pattern) error {
	c.Link = s.socket.Link()
	receiver, err := c.Engine.OpenReceiver(ctx, url, c, exported(patterns))
	if err != nil {
		return err
	}
	conduit := wire.NewConduit(math.MaxInt)
	b := newBridge(conduit, receiver)
	s.receiver = receiver
	s.attach(receiver, b, url)
	go func() {
		b.busy.Lock()
		defer b.busy.Unlock()
		for b.ctx.Err() == nil {
			batch, err := receiver.Receive(b.ctx)
			if s.frame(batch, conduit, c.MaxSize); err != nil {
				_ = conduit.Skip(err) // it fails only when the socket is closing
			}
		}
	}()
	return nil
}

// frame passes a batch on as runs, with a gap for each message that SP
// couldn't have carried.
func (s *Subscriber) frame(batch []Message, to *wire.Conduit, limit int) {
	size := 0
	for _, m := range batch {
		size += wire.Head + len(m.Topic) + 1 + min(len(m.Payload), limit)
	}
	run := wire.NewRun(size)
	defer run.Buf.Release()
	flush := func() {
		if run.Count > 0 {
			_ = to.Write(run) // it fails only when the socket is closing
			run.Data, run.Count = run.Data[len(run.Data):], 0
		}
	}
	for _, m := range batch {
		prefix, err := s.format.Prefix(m.Topic, m.Payload)
		if n := prefix.Len() + len(m.Payload); err == nil && n > limit {
			err = wire.TooLarge(uint64(n), limit)
		}
		if err != nil {
			flush()
			_ = to.Skip(fmt.Errorf("skipped one message: %w", err))
			continue
		}
		run.Add(prefix, m.Payload)
	}
	flush()
}

func exported(patterns []filter.Pattern) []Pattern {
	out := make([]Pattern, len(patterns))
	for i, p := range patterns {
		out[i] = Pattern(p)
	}
	return out
}
