package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// The server's error codes for which nats.go has no name.
const (
	codeUnavailable  jetstream.ErrorCode = 10008
	codeInvalidJSON  jetstream.ErrorCode = 10025
	codeNotClustered jetstream.ErrorCode = 10074
	codeHeaderSize   jetstream.ErrorCode = 10097
	codeOffline      jetstream.ErrorCode = 10118
	codeInProgress   jetstream.ErrorCode = 10158 // an earlier copy of the message is being replicated
)

func hasCode(err error, code jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == code
}

// ensure returns the stream, which it creates if it is missing: with three replicas
// and batches, as far as the server can have them.
func (s *session) ensure(ctx context.Context) (stream jetstream.Stream, err error) {
	cfg := jetstream.StreamConfig{
		Name: s.stream, Subjects: []string{s.stream + ".>"}, Replicas: 3, AllowBatchPublish: true,
		MaxBytes: cmp.Or(s.cfg.StoreBytes, 1<<30), MaxAge: s.cfg.StoreAge,
	}
	err = s.persist(ctx, func(ctx context.Context) (err error) {
		for stream, err = s.js.Stream(ctx, s.stream); errors.Is(err, jetstream.ErrStreamNotFound); {
			switch stream, err = s.js.CreateStream(ctx, cfg); {
			case hasCode(err, codeNotClustered) && cfg.Replicas > 1:
				cfg.Replicas, err = 1, jetstream.ErrStreamNotFound
			case hasCode(err, codeInvalidJSON) && cfg.AllowBatchPublish:
				cfg.AllowBatchPublish, err = false, jetstream.ErrStreamNotFound
			case errors.Is(err, jetstream.ErrStreamNameAlreadyInUse):
				return context.DeadlineExceeded // another socket is creating it
			case err != nil:
				return fmt.Errorf("create the stream %s, of %d bytes and on a cluster with three replicas: %w", cfg.Name, cfg.MaxBytes, err)
			}
		}
		return err
	})
	return stream, err
}

func (s *session) errDeleted() error { return fmt.Errorf("the stream %s has been deleted", s.stream) }

// consume makes a consumer that needs no acknowledgements, and that the server removes if we don't.
func (s *session) consume(ctx context.Context, cfg jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	cfg.AckPolicy, cfg.MemoryStorage, cfg.Replicas, cfg.InactiveThreshold = jetstream.AckNonePolicy, true, 1, 30*time.Second
	if cfg.DeliverPolicy = jetstream.DeliverByStartSequencePolicy; cfg.OptStartTime != nil {
		cfg.DeliverPolicy = jetstream.DeliverByStartTimePolicy
	}
	return s.js.CreateConsumer(ctx, s.stream, cfg)
}

// discard removes a consumer if that takes no time to speak of.
func (s *session) discard(c jetstream.Consumer) {
	ctx, cancel := context.WithTimeout(context.Background(), retryAfter)
	defer cancel()
	_ = s.js.DeleteConsumer(ctx, s.stream, c.CachedInfo().Name)
}
