package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A receiver reads the whole stream, so that any hole in its numbers is a gap. It keeps its
// position itself, and makes a new consumer there whenever anything is amiss.
type receiver struct {
	*session
	position
	name    *name // nil without one
	unsaved bool  // the last Commit has failed
	present bool  // publishers count it

	consumer  jetstream.Consumer
	messages  jetstream.MessagesContext // nil while it has no consumer
	delivered uint64                    // by that consumer
	batch     []pubsub.Message
	held      []pubsub.Message // one that follows any gaps
}

// A batch ends at either bound, or when more is slow to come.
const (
	batchCount, batchBytes = 512, 256 << 10
	batchWait              = 2 * time.Millisecond
)

// OpenReceiver implements [pubsub.Engine].
func (e Engine) OpenReceiver(ctx context.Context, url string, cfg pubsub.Config, _ []pubsub.Pattern) (pubsub.Receiver, error) {
	r := new(receiver)
	return r, e.open(ctx, url, cfg, publishers, r.start)
}

func (r *receiver) start(ctx context.Context, session *session) error {
	stream, err := session.ensure(ctx)
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	if r.session, r.life = session, lifeOf(info); info.Config.Retention != jetstream.LimitsPolicy {
		return fmt.Errorf("the stream has %v retention, and a subscriber needs one that keeps what is read", info.Config.Retention)
	} else if r.cfg.Name != "" {
		if r.name, err = session.openName(ctx, info.Config.Replicas); err != nil {
			return err
		}
	}
	if err = r.persist(ctx, r.resume); errors.Is(err, errTaken) || errors.Is(err, errDoubt) {
		return nil // Receive goes on trying
	}
	return err
}

func (*receiver) Subscribe(context.Context, []pubsub.Pattern) error   { return nil }
func (*receiver) Unsubscribe(context.Context, []pubsub.Pattern) error { return nil }

func (r *receiver) Commit(ctx context.Context, stream string, seq uint64) error {
	ctx, cancel := r.within(ctx)
	defer cancel()
	err := r.name.commit(ctx, stream, seq)
	if errors.Is(err, errDoubt) { // the name is a successor's, and Receive says so
		err = nil
	}
	if (err != nil || r.unsaved) && !errors.Is(err, context.Canceled) {
		r.report(err)
	}
	if r.unsaved = err != nil; r.unsaved {
		return r.explain(err)
	}
	return nil
}

func (r *receiver) Close() error {
	r.stop()
	return r.session.Close()
}

// mayRead reports whether it has its name, or needs none.
func (r *receiver) mayRead() bool { return r.name == nil || r.name.isHeld() }

func (r *receiver) stop() {
	if r.messages != nil {
		r.messages.Stop()
		r.discard(r.consumer)
		r.messages = nil
	}
}

func (r *receiver) Receive(ctx context.Context) ([]pubsub.Message, error) {
	for ctx.Err() == nil {
		if len(r.gaps) > 0 {
			gap := r.gaps[0]
			r.gaps = r.gaps[1:]
			return nil, gap
		} else if held := r.held; held != nil {
			r.held = nil
			return held, nil
		}
		if !r.mayRead() {
			r.stop()
		}
		if r.messages != nil {
			if r.read(ctx); len(r.batch) > 0 {
				return r.batch, nil
			}
			continue
		}
		bounded, cancel := r.within(ctx)
		err := r.resume(bounded)
		if cancel(); ctx.Err() == nil && !errors.Is(err, errDoubt) {
			r.report(err)
		}
		if err != nil && len(r.gaps)+len(r.held) == 0 {
			_ = await.Pause(ctx, 2*retryAfter) // the loop looks at ctx
		}
	}
	return nil, ctx.Err()
}

func (r *receiver) heartbeat() time.Duration {
	return min(max(r.cfg.StallTimeout/10, 500*time.Millisecond), 10*time.Second) // within nats.go's bounds
}

// resume makes a consumer at the position.
func (r *receiver) resume(ctx context.Context) (err error) {
	if err = r.locate(ctx); err != nil {
		return err
	}
	if r.consumer, err = r.consume(ctx, jetstream.ConsumerConfig{OptStartSeq: r.next}); err != nil {
		return err
	}
	if !r.present {
		if err = r.answerAs(ctx, subscribers, r.mayRead); err != nil {
			return err
		}
	}
	r.present, r.delivered = true, 0
	r.messages, err = r.consumer.Messages(jetstream.PullHeartbeat(r.heartbeat()),
		jetstream.PullMaxMessagesWithBytesLimit(4096, max(4<<20, 2*int(r.conn.MaxPayload()))))
	if err != nil {
		r.messages = nil
		return err
	}
	r.succeeded()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onChange = r.messages.Stop // the consumer may be gone with its server, and the name too
	return nil
}

// read fills the batch, or finds that there is nothing to read, or that it needs a new consumer.
func (r *receiver) read(ctx context.Context) {
	clear(r.batch)
	r.batch = r.batch[:0]
	wait, cancel := context.WithTimeout(ctx, 3*r.heartbeat())
	defer cancel()
	for size := 0; ; {
		m, err := r.messages.Next(jetstream.NextContext(wait))
		if err != nil && wait.Err() != nil {
			if len(r.batch) == 0 && ctx.Err() == nil && !r.isQuiet(ctx) {
				r.stop()
			}
			return
		}
		var meta *jetstream.MsgMetadata
		if err == nil {
			meta, err = m.Metadata()
		}
		if r.delivered++; err != nil || meta.Sequence.Consumer != r.delivered || meta.Sequence.Stream < r.next {
			r.stop()
			return
		}
		message := r.pass(meta.Sequence.Stream, meta.Timestamp, m.Subject(), m.Headers(), m.Data())
		if len(r.gaps) > 0 {
			r.held = []pubsub.Message{message}
			return
		}
		r.batch, size = append(r.batch, message), size+len(message.Payload)
		if meta.NumPending == 0 || len(r.batch) == batchCount || size >= batchBytes {
			return
		} else if len(r.batch) == 1 {
			defer time.AfterFunc(batchWait, cancel).Stop()
		}
	}
}

// isQuiet reports whether nothing has come because there is nothing.
func (r *receiver) isQuiet(ctx context.Context) bool {
	ctx, cancel := r.within(ctx)
	defer cancel()
	stream, err := r.js.Stream(ctx, r.stream)
	return err == nil && lifeOf(stream.CachedInfo()) == r.life && stream.CachedInfo().State.LastSeq+1 == r.next
}
