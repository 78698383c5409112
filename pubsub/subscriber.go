package pubsub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
)

// A Message is yours to keep and to change. Small payloads share blocks of
// 32 KiB, so clone those that you keep for long while discarding the rest.
type Message struct {
	Topic   string
	Payload []byte
	Peer    *Peer  // the publisher, or an engine's server
	Seq     uint64 // from 1 in Peer.Stream; 0 on a plain link
}

// A Subscriber receives the messages that its patterns match, each publisher's
// in order. All its methods may be called concurrently; each message goes to
// one caller.
type Subscriber struct {
	endpoints
	receiver Receiver  // nil for the built-in engines
	follower *follower // nil unless the receiver is durable
	covers   covers
	editing  chan struct{} // one change of patterns at a time
}

// NewSubscriber returns a subscriber with default settings that dials url.
func NewSubscriber(ctx context.Context, url string, patterns ...string) (*Subscriber, error) {
	return Config{}.NewSubscriber(ctx, url, patterns...)
}

// NewSubscriber returns a subscriber that dials url in the background, or
// listens on it under Reverse. With an empty url it has no endpoint yet. With no
// pattern it subscribes to "*", or under Raw to "". The context bounds only this call.
func (c Config) NewSubscriber(ctx context.Context, url string, patterns ...string) (*Subscriber, error) {
	c = c.withEngine(url)
	e, err := c.newEndpoints(socket.Sub)
	if err != nil {
		return nil, err
	}
	s := &Subscriber{endpoints: e, covers: covers{}, editing: make(chan struct{}, 1)}
	parsed, err := s.format.Parse(patterns)
	if len(patterns) == 0 {
		parsed = []filter.Pattern{{Prefix: true}}
	}
	if err == nil {
		err = s.socket.Subscribe(ctx, parsed, true)
	}
	if err == nil && c.Engine != nil {
		err = s.openEngine(ctx, url, c, s.covers.add(parsed))
	} else if err == nil {
		err = s.openFirst(ctx, url, c.Reverse)
	}
	if err != nil {
		_ = s.Close() // it has nothing to lose
		return nil, err
	}
	return s, nil
}

// Recv waits for the next message. After [ErrGap] or a context's error, which
// consumes nothing, it can be called again. The message counts as taken at
// the next call, or at Drain or Close.
func (s *Subscriber) Recv(ctx context.Context) (Message, error) {
	topic, payload, from, seq, err := s.socket.Inbox().Recv(ctx)
	if err != nil {
		return Message{}, s.socket.Explain(err)
	}
	return Message{topic, payload, from.Peer, uint64(seq)}, nil
}

// RecvBatch waits like Recv, and fills into with that message and those that have
// arrived behind it. It returns how many, or else an error: [ErrGap] always comes by
// itself, at its place. They all count as taken at the next call, or at Drain or Close.
func (s *Subscriber) RecvBatch(ctx context.Context, into []Message) (int, error) {
	if len(into) == 0 {
		return 0, fmt.Errorf("RecvBatch needs a slice with a length: %w", io.ErrShortBuffer)
	}
	n, err := s.socket.Inbox().RecvBatch(ctx, len(into), func(i int, topic string, payload []byte, from *socket.Session, seq int64) {
		m := &into[i]
		m.Topic, m.Payload, m.Peer, m.Seq = topic, payload, from.Peer, uint64(seq)
	})
	return n, s.socket.Explain(err)
}

// Messages yields what Recv returns. It goes on after [ErrGap] and ends after
// any other error. Leaving the loop loses nothing that wasn't yielded. A
// message counts as taken when the loop's body has returned.
func (s *Subscriber) Messages(ctx context.Context) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		s.socket.Loop(func(h *socket.Hand) {
			for {
				// Not through Recv: each copy of a Message costs a tenth of the rate.
				if topic, payload, from, seq, err := h.Recv(ctx); err == nil {
					if !yield(Message{topic, payload, from.Peer, uint64(seq)}, nil) {
						return
					}
				} else if socket.Finished(err) || !yield(Message{}, s.socket.Explain(err)) || socket.Final(err) {
					return
				}
			}
		})
	}
}

// Scan calls f for each message until f or the subscriber returns an error,
// [ErrGap] included, and can then be called again. It is the fastest way to
// receive because it copies nothing: f must not change topic or payload, nor
// use them after it returns, when their memory may be gone. That also takes the message, so Scan is refused
// under ManualAck.
func (s *Subscriber) Scan(ctx context.Context, f func(topic, payload []byte) error) error {
	if s.socket.Config().ManualAck {
		return fmt.Errorf("under ManualAck use Messages or Recv, since Scan gives no Message to Ack: %w", errors.ErrUnsupported)
	}
	return s.socket.Scan(ctx, f)
}

// Ack marks messages as taken, under Config.ManualAck. Give it each message
// once, in any order and from any goroutine, before Close. It looks only at Peer
// and Seq, and has nothing to do for a message from a plain link.
func (s *Subscriber) Ack(messages ...Message) {
	for len(messages) > 0 {
		first, n := &messages[0], 1
		for n < len(messages) && messages[n].Peer == first.Peer && messages[n].Seq == first.Seq+uint64(n) {
			n++
		}
		s.socket.Ack(first.Peer, int64(first.Seq), int64(first.Seq)+int64(n-1))
		messages = messages[n:]
	}
}

// Drain is the way to stop without loss. It lets nothing new in, and gives back
// what a publisher will offer to the next subscriber. The rest is still handed
// out, and then the stream ends as it does under UntilClose. Drain doesn't wait,
// and Close must still follow.
func (s *Subscriber) Drain() { s.socket.Drain() }

// Subscribe adds patterns. They match every message that is published after
// it returns, and may match earlier ones that were not yet handed out. A tracked
// publisher with Retain then sends the values of the topics that no older pattern
// matches, with the Seq that they have had. Under FilterAtSource it waits until the
// connected publishers have the patterns; if ctx ends first, they are still added.
func (s *Subscriber) Subscribe(ctx context.Context, patterns ...string) error {
	return s.edit(ctx, patterns, true)
}

// Unsubscribe removes patterns, given as they were subscribed. A subscriber
// with none left matches nothing.
func (s *Subscriber) Unsubscribe(ctx context.Context, patterns ...string) error {
	return s.edit(ctx, patterns, false)
}

func (s *Subscriber) edit(ctx context.Context, texts []string, add bool) error {
	patterns, err := s.format.Parse(texts)
	switch {
	case err != nil:
		return err
	case s.socket.Closing():
		return ErrClosed
	case ctx.Err() != nil:
		return ctx.Err()
	}
	select {
	case s.editing <- struct{}{}:
		defer func() { <-s.editing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := s.socket.Subscribe(ctx, patterns, add); err != nil || s.receiver == nil {
		return err
	}
	change, tell := covers.remove, Receiver.Unsubscribe
	if add {
		change, tell = covers.add, Receiver.Subscribe
	}
	changed := change(s.covers, patterns)
	return s.callEngine(ctx, func(ctx context.Context) error { return tell(s.receiver, ctx, changed) })
}

// WaitPublishers waits until n publishers are connected.
func (s *Subscriber) WaitPublishers(ctx context.Context, n int) error { return s.waitPeers(ctx, n) }

// Close tells tracked publishers what was taken, releases everything, and
// discards what was not yet handed out. With a durable engine it returns an error if the
// Name's place could not be saved, so that a successor gets some messages again.
func (s *Subscriber) Close() error {
	if err := s.socket.Shutdown(context.Background()); err != nil || s.follower == nil {
		return err
	}
	return s.follower.close()
}
