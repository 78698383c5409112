package pubsub

import (
	"context"
	"errors"
	"fmt"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Publisher broadcasts messages. All its methods may be called concurrently.
type Publisher struct {
	endpoints
	maxSize int
}

// NewPublisher returns a publisher with default settings that listens on url.
func NewPublisher(ctx context.Context, url string) (*Publisher, error) {
	return Config{}.NewPublisher(ctx, url)
}

// NewPublisher returns a publisher that listens on url, or dials it under
// Reverse. With an empty url it has no endpoint yet. The context bounds only this call.
func (c Config) NewPublisher(ctx context.Context, url string) (*Publisher, error) {
	c = c.withEngine(url)
	e, err := c.newEndpoints(socket.Pub)
	if err != nil {
		return nil, err
	}
	p := &Publisher{endpoints: e}
	if c.Engine != nil {
		err = p.openEngine(ctx, url, c)
	} else {
		err = p.openFirst(ctx, url, !c.Reverse)
	}
	if err != nil {
		_ = p.Close() // it has accepted nothing
		return nil, err
	}
	p.maxSize = p.socket.Config().MaxSize
	return p, nil
}

// Publish copies a message into the send buffer for every subscriber that is
// connected. While the buffer is full it waits, until ctx ends. An error means
// that the message was not accepted.
func (p *Publisher) Publish(ctx context.Context, topic string, payload []byte) error {
	return p.socket.Send(ctx, topic, payload)
}

// PublishBatch publishes the topics and payloads of a batch: all of them, with no
// other message between, or none. It is the fastest way to send small messages. A
// batch may total 64 MiB, or MaxSize if that is more, and is yours again afterwards.
func (p *Publisher) PublishBatch(ctx context.Context, batch []Message) error {
	format, total := p.format, int64(0)
	for i := range batch {
		m := &batch[i]
		size := format.Join(m.Topic, m.Payload).Len() + len(m.Payload)
		if total += int64(size); size > p.maxSize || !format.Allows(m.Topic) {
			return fmt.Errorf("at index %d: %w", i, p.socket.Check(m.Topic, m.Payload))
		}
	}
	return p.socket.SendAll(ctx, len(batch), total, func(to *outbox.Batch) {
		for i := range batch {
			m := &batch[i]
			prefix := format.Join(m.Topic, m.Payload)
			if frame := to.Frame(wire.Head + prefix.Len() + len(m.Payload)); frame != nil {
				wire.Put(frame, prefix, m.Payload)
			} else {
				to.Put(prefix, m.Payload)
			}
		}
	})
}

// PublishTopics publishes payload once under each topic, as one batch.
func (p *Publisher) PublishTopics(ctx context.Context, topics []string, payload []byte) error {
	batch := make([]Message, len(topics))
	for i, topic := range topics {
		batch[i] = Message{Topic: topic, Payload: payload}
	}
	return p.PublishBatch(ctx, batch)
}

// Forget drops the retained values of these topics, so that later subscribers don't get
// them. Present ones are not told. With a Store it rewrites all values on disk, so give it
// many topics at once; the messages themselves stay in the stream.
func (p *Publisher) Forget(ctx context.Context, topics ...string) error {
	if p.socket.Config().Retain == 0 {
		return fmt.Errorf("without Config.Retain there are no values to forget: %w", errors.ErrUnsupported)
	}
	for _, topic := range topics {
		if err := p.format.Check(topic); err != nil {
			return err
		}
	}
	return p.socket.Forget(ctx, topics)
}

// WaitSubscribers waits until n subscribers are connected. Each of them then
// gets every message that follows, or [ErrGap].
func (p *Publisher) WaitSubscribers(ctx context.Context, n int) error { return p.waitPeers(ctx, n) }

// Flush waits until everything published so far has left the send buffer. It
// returns [ErrLost] if, since the last such report, a subscriber was cut off or
// an engine failed to send. With a Store it waits instead until all is synced to disk, and
// with a durable engine until its stream has confirmed all.
func (p *Publisher) Flush(ctx context.Context) error { return p.socket.Flush(ctx) }

// WaitTaken waits until the subscribers' programs have taken everything published
// so far, however slow they are. Besides what Flush reports, it returns [ErrLost]
// if one left without taking something that nobody else will get. A subscriber on
// a plain link counts as it does for Flush.
func (p *Publisher) WaitTaken(ctx context.Context) error { return p.socket.WaitTaken(ctx) }

// BreakLinks delivers everything published so far, and gives each subscriber
// [ErrGap] at this place. It is how a relay passes on a gap of its own. A plain
// link can only show that by breaking, and is then made again. BreakLinks first
// waits for a subscriber to be sent any backlog. An [Engine] can't do this.
func (p *Publisher) BreakLinks(ctx context.Context) error {
	if p.engine != nil {
		return fmt.Errorf("an Engine can't tell subscribers of a gap: %w", errors.ErrUnsupported)
	}
	return p.socket.BreakLinks(ctx)
}

// Close delivers what was published and releases everything. Under Backlog it
// waits until a subscriber has taken it all, or in this process received it. It
// gives up on a subscriber that takes nothing for StallTimeout, and then returns
// [ErrLost] with how much was left. Further calls return the same result.
//
// With a Store it syncs everything, and serves connected subscribers for StallTimeout
// at most. What is left is no loss: they get it from the store's next publisher.
func (p *Publisher) Close() error { return p.Shutdown(context.Background()) }

// Shutdown is Close with a bound of your own: when ctx ends, it breaks the
// remaining links and reports what was left.
func (p *Publisher) Shutdown(ctx context.Context) error { return p.socket.Shutdown(ctx) }
