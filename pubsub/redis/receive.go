package redis

import (
	"context"

	"github.com/mangrove-sp/mangrove/pubsub"
)

type item struct{ topic, payload string }

// A receiver gathers a subscription's messages into batches.
type receiver struct {
	*subscription
	batch    []pubsub.Message
	payloads []byte
}

// OpenReceiver implements [pubsub.Engine].
func (e Engine) OpenReceiver(ctx context.Context, url string, cfg pubsub.Config, patterns []pubsub.Pattern) (pubsub.Receiver, error) {
	s, err := e.open(url, cfg, publishersChannel)
	if err != nil {
		return nil, err
	}
	sub, err := s.subscribe(ctx, subscribersChannel, append([]pubsub.Pattern{bare}, patterns...), new(queue))
	if err != nil {
		return nil, err
	}
	return &receiver{subscription: sub}, nil
}

func (r *receiver) Receive(ctx context.Context) ([]pubsub.Message, error) {
	items, err := r.queue.take(ctx)
	r.batch, r.payloads = r.batch[:0], r.payloads[:0]
	if cap(r.payloads) > 2*queueBytes {
		r.payloads = nil
	}
	for _, it := range items {
		start := len(r.payloads)
		r.payloads = append(r.payloads, it.payload...)
		r.batch = append(r.batch, pubsub.Message{Topic: it.topic, Payload: r.payloads[start:]})
	}
	return r.batch, err
}
