package redis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// bare is always subscribed: a prefix can match a message that has no topic by
// its payload, which only the subscriber's own filter can tell.
var bare = pubsub.Pattern{}

// A subscription keeps a set of patterns in force across lost connections.
// It is safe for concurrent use.
type subscription struct {
	*session
	presence string
	queue    *queue // nil for a publisher
	ctx      context.Context
	cancel   context.CancelFunc
	done     chan struct{}

	mu     sync.Mutex // guards all below
	wanted map[pubsub.Pattern]struct{}
	conn   *goredis.PubSub // nil between connections
	// Each change ends with a numbered PING. Replies come in order, so its PONG
	// confirms the change.
	asked, confirmed int
	refusal          error // the server's answer to the present change
	failure          error // why there is no working connection
	changed          await.Signal
}

func (s *session) subscribe(ctx context.Context, presence string, patterns []pubsub.Pattern, q *queue) (*subscription, error) {
	sub := &subscription{session: s, presence: presence, queue: q, done: make(chan struct{}), wanted: map[pubsub.Pattern]struct{}{}, asked: 1}
	for _, p := range patterns {
		sub.wanted[p] = struct{}{}
	}
	sub.ctx, sub.cancel = context.WithCancel(context.Background())
	go sub.run()

	ctx, cancel := context.WithTimeout(ctx, s.cfg.HandshakeTimeout)
	defer cancel()
	sub.mu.Lock()
	var err error
	for err == nil && sub.confirmed == 0 {
		if err = sub.failure; err == nil {
			err = sub.changed.Wait(ctx, &sub.mu)
		}
	}
	sub.mu.Unlock()
	if err != nil {
		_ = sub.Close()
		return nil, fmt.Errorf("connect to Redis at %s: %w", s.label, err)
	}
	return sub, nil
}

func (s *subscription) run() {
	defer close(s.done)
	for s.ctx.Err() == nil {
		// One call of Poll is one outage: its pauses grow until a connection works.
		_ = await.Poll(s.ctx, s.serve)
	}
}

// serve runs one connection until it fails, and reports whether it had worked.
// go-redis would reconnect by itself, but without saying what was missed.
func (s *subscription) serve() (worked bool) {
	conn := s.client.Subscribe(s.ctx)
	defer context.AfterFunc(s.ctx, func() { _ = conn.Close() })()
	s.mu.Lock()
	s.conn = conn
	err := send(s.ctx, slices.Collect(maps.Keys(s.wanted)), conn.Subscribe, conn.PSubscribe)
	if err == nil {
		err = conn.Subscribe(s.ctx, s.presence) // last, so that whoever counts it can publish
	}
	if err == nil {
		err = conn.Ping(s.ctx, strconv.Itoa(s.asked))
	}
	s.mu.Unlock()
	delivered := false
	if err == nil {
		worked, delivered, err = s.read(conn)
	}
	_ = conn.Close()

	s.mu.Lock()
	s.conn, s.failure = nil, err
	s.changed.Broadcast()
	s.mu.Unlock()
	if (worked || delivered) && s.ctx.Err() == nil {
		s.cfg.Logger.Warn("mangrove: lost the connection to Redis", "endpoint", s.label, "cause", err)
		if s.queue != nil {
			s.queue.put(s.ctx, item{}, fmt.Errorf("lost the connection to Redis: %w", err))
		}
	}
	return worked
}

func (s *subscription) read(conn *goredis.PubSub) (worked, delivered bool, err error) {
	var active inForce
	for {
		reply, err := conn.Receive(s.ctx)
		switch reply := reply.(type) {
		case *goredis.Message:
			if s.queue != nil && reply.Channel != s.presence && active.isFirstCopy(reply) {
				delivered = true
				s.queue.put(s.ctx, item{reply.Channel, reply.Payload}, nil)
			}
		case *goredis.Subscription:
			active.update(reply)
		case *goredis.Pong:
			worked = true
			s.mu.Lock()
			s.confirmed, _ = strconv.Atoi(reply.Payload) // it is our own number
			s.failure = nil
			s.changed.Broadcast()
			s.mu.Unlock()
		default:
			s.mu.Lock()
			_, refused := errors.AsType[goredis.Error](err)
			if refused = refused && worked && s.confirmed < s.asked; refused {
				s.refusal = err
			}
			s.mu.Unlock()
			if !refused {
				return worked, delivered, err
			}
		}
	}
}

func (s *subscription) Subscribe(ctx context.Context, patterns []pubsub.Pattern) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	patterns = slices.DeleteFunc(patterns, func(p pubsub.Pattern) bool {
		_, had := s.wanted[p]
		s.wanted[p] = struct{}{}
		return had
	})
	err := s.change(ctx, patterns, s.conn.Subscribe, s.conn.PSubscribe)
	if s.refusal != nil { // or else every reconnection would be refused too
		for _, p := range patterns {
			delete(s.wanted, p)
		}
	}
	return err
}

func (s *subscription) Unsubscribe(ctx context.Context, patterns []pubsub.Pattern) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	patterns = slices.DeleteFunc(patterns, func(p pubsub.Pattern) bool { return p == bare })
	for _, p := range patterns {
		delete(s.wanted, p)
	}
	return s.change(ctx, patterns, s.conn.Unsubscribe, s.conn.PUnsubscribe)
}

type command func(context.Context, ...string) error

// change tells the server, and waits for it to confirm.
func (s *subscription) change(ctx context.Context, patterns []pubsub.Pattern, exact, prefix command) error {
	s.asked, s.refusal = s.asked+1, nil
	if s.conn != nil && (send(s.ctx, patterns, exact, prefix) != nil || s.conn.Ping(s.ctx, strconv.Itoa(s.asked)) != nil) {
		_ = s.conn.Close() // the next connection starts with all that is wanted
	}
	for s.confirmed < s.asked {
		if err := s.changed.Wait(ctx, &s.mu); err != nil {
			return errors.Join(err, s.failure)
		}
	}
	return s.refusal
}

func send(ctx context.Context, patterns []pubsub.Pattern, exact, prefix command) error {
	var channels, globs []string
	for _, p := range patterns {
		if p.Prefix {
			globs = append(globs, escaper.Replace(p.Text)+"*")
		} else {
			channels = append(channels, p.Text)
		}
	}
	// With no names, an UNSUBSCRIBE would mean all of them.
	if len(channels) > 0 {
		if err := exact(ctx, channels...); err != nil {
			return err
		}
	}
	if len(globs) > 0 {
		return prefix(ctx, globs...)
	}
	return nil
}

func (s *subscription) Close() error {
	s.cancel()
	<-s.done
	return s.close()
}
