package redis

import (
	"context"
	"errors"
	"fmt"
	"net"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A sender's subscription is only its presence.
type sender struct {
	*subscription
	node goredis.UniversalClient // nil until chosen, and after a failure
}

// OpenSender implements [pubsub.Engine].
func (e Engine) OpenSender(ctx context.Context, url string, cfg pubsub.Config) (pubsub.Sender, error) {
	s, err := e.open(url, cfg, subscribersChannel)
	if err != nil {
		return nil, err
	}
	presence, err := s.subscribe(ctx, publishersChannel, nil, nil)
	if err != nil {
		return nil, err
	}
	return &sender{subscription: presence}, nil
}

// Send waits while Redis can't be reached: until a connection is made nothing
// has been sent, so trying again can't publish twice.
func (s *sender) Send(ctx context.Context, batch []pubsub.Message) error {
	var err error
	gaveUp := await.Poll(ctx, func() bool {
		if err = s.chooseNode(ctx); err != nil {
			return false
		}
		if err = s.publish(ctx, batch); err != nil {
			s.node = nil
		}
		op, ok := errors.AsType[*net.OpError](err)
		return !ok || op.Op != "dial"
	})
	if err = errors.Join(gaveUp, err); err != nil {
		return fmt.Errorf("publishing to Redis: %w", err)
	}
	return nil
}

// chooseNode stays with one node of a cluster. PUBLISH has no key, so the
// cluster client would spread a pipeline over nodes and lose its order.
func (s *sender) chooseNode(ctx context.Context) error {
	cluster, ok := s.client.(*goredis.ClusterClient)
	if !ok {
		s.node = s.client
	} else if s.node == nil {
		node, err := cluster.MasterForKey(ctx, publishersChannel)
		if err != nil {
			return err
		}
		cluster.ReloadState(ctx) // in case this node is the one that has just failed
		s.node = node
	}
	return nil
}

// once keeps go-redis from retrying the pipeline that it is part of.
type once struct{ *goredis.IntCmd }

func (once) NoRetry() bool { return true }

func (s *sender) publish(ctx context.Context, batch []pubsub.Message) error {
	pipe := s.node.Pipeline()
	var topic any // boxed once for a run of one topic
	for i := range batch {
		m := &batch[i]
		if i == 0 || m.Topic != batch[i-1].Topic {
			topic = m.Topic
		}
		if err := pipe.Process(ctx, once{goredis.NewIntCmd(ctx, "publish", topic, m.Payload)}); err != nil {
			return err
		}
	}
	_, err := pipe.Exec(ctx)
	return err
}
