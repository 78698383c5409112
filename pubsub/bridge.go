package pubsub

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/mangrove-sp/mangrove/internal/conduit"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/intern"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// An engine becomes one link of the socket, through the streams in this file.

// engineAhead is generous, because a broker can't slow a publisher down and
// drops a subscriber that doesn't read.
const engineAhead = 128 << 20

// durableBuffer is the default SendBuffer of a durable engine, which pays a round trip for each batch.
const durableBuffer = 4 << 20

// A bridge is the life cycle of an engine's stream.
type bridge struct {
	firstRead
	ctx     context.Context
	cancel  context.CancelFunc
	busy    sync.Mutex // held during Send and Receive
	session Session
	once    sync.Once
}

func newBridge(stream wire.Stream, session Session, events *engineEvents) *bridge {
	b := &bridge{firstRead: firstRead{stream, events}, session: session}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// A firstRead starts an engine's events once the socket has reported the link itself.
type firstRead struct {
	wire.Stream
	events *engineEvents
}

func (r firstRead) Read() (wire.Run, error) {
	r.events.start()
	return r.Stream.Read()
}

func (b *bridge) Close(cause error) {
	b.once.Do(func() {
		b.cancel()
		b.Stream.Close(cause)
		b.busy.Lock()
		defer b.busy.Unlock()
		_ = b.session.Close() // every message is accounted for by now
		b.events.stop()
	})
}

// forEngine returns the Config that an engine is opened with.
func (e *endpoints) forEngine(c Config, url string) (Config, *engineEvents) {
	events := newEngineEvents(e.socket, url)
	c.Link = e.socket.Config().Link
	c.OnEvent = events.add
	return c, events
}

func (e *endpoints) attach(b *bridge, stream wire.Stream) {
	e.engine = b.session
	e.socket.Attach(stream, &Peer{Addr: b.events.endpoint}, engineAhead)
}

func (p *Publisher) openEngine(ctx context.Context, url string, c Config) error {
	sendBuffer := cmp.Or(c.SendBuffer, durableBuffer)
	c, events := p.forEngine(c, url)
	sender, err := c.Engine.OpenSender(ctx, url, c)
	durable, ok := sender.(DurableSender)
	if ok && err == nil {
		p.socket.Limit(durable.Limit())
		p.socket.Widen(sendBuffer)
	} else if err == nil && c.unbounded() != nil {
		err = errors.Join(c.unbounded(), sender.Close())
	}
	if err != nil {
		events.stop()
		return err
	}
	mute, _ := conduit.New(0, 0)
	b := newBridge(mute, sender, events)
	p.attach(b, &sendBridge{bridge: b, sender: sender, durable: durable, format: p.format})
	return nil
}

type sendBridge struct {
	*bridge
	sender  Sender
	durable DurableSender // the same, or nil
	format  filter.Format
	topics  intern.Strings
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
		b.batch = append(b.batch, Message{Topic: b.topics.Of(topic), Payload: payload})
	}
	defer b.batches.Add(1)
	err := b.sender.Send(b.ctx, b.batch)
	if err == nil || b.ctx.Err() != nil {
		return err
	} else if loss, ok := err.(*LossError); ok && b.durable != nil { //nolint:errorlint // the engine's own, with nothing around it
		return &wire.Miss{Cause: cmp.Or(loss.Cause, err), Count: loss.Messages, Bytes: loss.Bytes}
	}
	return &wire.Miss{Cause: err}
}

func (*sendBridge) Offer(wire.Run, []byte) wire.Outcome { return wire.Declined }

// Written serves only as a sign of progress.
func (b *sendBridge) Written() int64 {
	if b.durable != nil {
		return b.batches.Load() + b.durable.Confirmed()
	}
	return b.batches.Load()
}

func (s *Subscriber) openEngine(ctx context.Context, url string, c Config, patterns []Pattern) error {
	c, events := s.forEngine(c, url)
	receiver, err := c.Engine.OpenReceiver(ctx, url, c, patterns)
	if err != nil {
		events.stop()
		return err
	}
	s.receiver = receiver
	if durable, ok := receiver.(DurableReceiver); ok {
		s.engine, s.follower = durable, s.follow(durable, events)
		return nil
	}
	ours, feed := conduit.New(math.MaxInt, 0)
	b := newBridge(ours, receiver, events)
	s.attach(b, b)
	go func() {
		b.busy.Lock()
		defer b.busy.Unlock()
		for b.ctx.Err() == nil {
			batch, err := receiver.Receive(b.ctx)
			if s.frame(batch, feed, wire.Head); err != nil {
				_ = feed.Miss(err) // it fails only when the socket is closing
			}
		}
	}()
	return nil
}

// frame passes a batch on as runs, with a gap for each message that SP
// couldn't have carried.
func (s *Subscriber) frame(batch []Message, to *conduit.End, head int) {
	size, limit := 0, s.socket.Config().MaxSize
	for _, m := range batch {
		size += head + len(m.Topic) + 1 + min(len(m.Payload), limit)
	}
	run := wire.NewRun(size)
	defer run.Buf.Release()
	run.Head = head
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
			_ = to.Miss(&GapError{Missed: 1, Cause: err})
			continue
		}
		run.AddNumbered(int64(m.Seq), prefix, m.Payload)
	}
	flush()
}
