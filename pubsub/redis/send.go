package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// After a pause a batch is preceded by a question, which can fail at no cost.
// While traffic flows, the last batch's answer serves instead.
const (
	// Redis can close an idle connection after a second, and a firewall can
	// forget one without a word.
	connectionTrusted = 500 * time.Millisecond
	// Under Backlog it must also be recent news that a subscriber is there.
	audienceTrusted = 20 * time.Millisecond
)

// A sender publishes through the client's pool. Its subscription is only its presence.
type sender struct {
	*session
	presence *subscription
	node     node
	failed   bool            // the node is to be picked again
	master   *goredis.Client // the last that Sentinel has named to a cluster client
	trusted  time.Time       // until then, a batch needs no question before it
	holding  bool            // for a subscriber, under Backlog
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
	if cfg.Backlog {
		if _, err := s.countPeers(ctx); isRefusal(err) {
			return nil, errors.Join(fmt.Errorf("to hold messages, a publisher must count subscribers on Redis: %w", err), presence.Close())
		}
	}
	return &sender{session: s, presence: presence}, nil
}

func (s *sender) Close() error { return s.presence.Close() }

// Send tries again for as long as it is certain that none of the batch is published.
func (s *sender) Send(ctx context.Context, batch []pubsub.Message) error {
	var err error
	gaveUp := await.Poll(ctx, func() bool {
		var spent bool
		if err = s.prepare(ctx); err == nil && !s.holding {
			spent, err = s.publish(ctx, batch)
		}
		if err == nil || errors.Is(err, errUnheard) {
			return spent
		}
		s.failed, s.trusted = true, time.Time{}
		if spent || errors.Is(err, goredis.ErrClosed) && errors.Is(s.client.Ping(ctx).Err(), goredis.ErrClosed) {
			return true
		}
		if ctx.Err() == nil {
			s.cfg.OnEvent(pubsub.Event{Kind: pubsub.Failed, Err: err})
		}
		return false
	})
	if err = errors.Join(gaveUp, err); err != nil {
		return fmt.Errorf("publishing to Redis: %w", err)
	}
	return nil
}

// prepare makes sure of a node that answers, and under Backlog looks for a subscriber.
func (s *sender) prepare(ctx context.Context) error {
	if s.hasNewMaster(ctx) {
		s.node = nil
	} else if time.Now().Before(s.trusted) {
		return nil
	}
	if s.node == nil || s.failed {
		n, err := s.pickNode(ctx, s.node)
		if err != nil {
			return err
		}
		s.node, s.failed = n, false
	}
	pipe := s.node.Pipeline() // go-redis has a separate pool for pipelines
	if s.cfg.Backlog {
		return explainHangUp(s.lookForAudience(ctx, pipe))
	}
	pipe.Ping(ctx)
	if _, err := pipe.Exec(ctx); !isRefusal(err) {
		return explainHangUp(err)
	}
	return nil
}

// hasNewMaster is for a cluster client on Sentinel, whose nodes don't follow the
// master by themselves. It asks only the client's memory.
func (s *sender) hasNewMaster(ctx context.Context) (changed bool) {
	if cluster, ok := s.client.(*goredis.ClusterClient); ok && s.hasSentinel() {
		if master, err := cluster.MasterForKey(ctx, publishersChannel); err == nil && master != s.master {
			s.master, s.trusted, changed = master, time.Time{}, true
		}
	}
	return changed
}

// once keeps go-redis from retrying the pipeline that it is part of.
type once struct{ *goredis.IntCmd }

func (once) NoRetry() bool { return true }

// A witness is a payload that notes when go-redis writes it. The error of a
// pipeline doesn't say whether it came before that, from making a connection.
type witness struct {
	payload []byte
	written bool
}

func (w *witness) MarshalBinary() ([]byte, error) {
	w.written = true
	return w.payload, nil
}

func (w *witness) String() string { return string(w.payload) } // for a client's tracing hooks

// publish sends one pipeline, and reports whether any of it may be published.
func (s *sender) publish(ctx context.Context, batch []pubsub.Message) (spent bool, err error) {
	if len(batch) == 0 {
		return true, nil
	}
	pipe := s.node.Pipeline()
	first := &witness{payload: batch[0].Payload}
	var roll rollCall
	var topic any // boxed once for a run of one topic
	var cmd *goredis.IntCmd
	for i := range batch {
		m := &batch[i]
		if i == 0 || m.Topic != batch[i-1].Topic {
			topic = m.Topic
		}
		if s.cfg.Backlog && (i == 0 || i == len(batch)-1) {
			roll.call(ctx, pipe)
		}
		if i == 0 {
			cmd = goredis.NewIntCmd(ctx, "publish", topic, first)
		} else {
			cmd = goredis.NewIntCmd(ctx, "publish", topic, m.Payload)
		}
		if err := pipe.Process(ctx, once{cmd}); err != nil {
			return false, err
		}
	}
	if s.cfg.Backlog {
		roll.call(ctx, pipe)
	}
	cmds, err := pipe.Exec(ctx)
	if err != nil {
		return first.written && !putOff(cmds), err
	}
	if s.trusted = time.Now().Add(connectionTrusted); s.cfg.Backlog {
		s.trusted, err = roll.verdict(cmd.Val())
	}
	return true, err
}

// putOff reports whether the server has turned a whole pipeline down for now. At
// maxclients it answers once, and hangs up without reading.
func putOff(cmds []goredis.Cmder) bool {
	return goredis.IsMaxClientsError(cmds[0].Err()) || !slices.ContainsFunc(cmds, func(c goredis.Cmder) bool { return !isPassing(c.Err()) })
}
