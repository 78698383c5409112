package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A subscription keeps a set of patterns in force across lost connections.
// It is safe for concurrent use, with one change at a time.
type subscription struct {
	*session
	presence string
	queue    *queue // nil for a publisher
	ctx      context.Context
	cancel   context.CancelFunc
	done     chan struct{}
	bell     await.Bell // the wishes have changed

	// Only run uses these.
	node    node
	opened  bool    // some connection has worked
	unheard []error // this connection's refusals that no caller is waiting for

	mu      sync.Mutex // guards all below
	wishes  wishes
	change  *change // the one that a caller is waiting for
	failure error   // why there is no working connection
	changed await.Signal
}

// A change is one call's wait for the server.
type change struct {
	added   []pubsub.Pattern
	refusal error
	settled bool
}

func (s *session) subscribe(ctx context.Context, presence string, patterns []pubsub.Pattern, q *queue) (*subscription, error) {
	first := &change{added: patterns}
	sub := &subscription{session: s, presence: presence, queue: q, done: make(chan struct{}), bell: await.NewBell(), wishes: newWishes(), change: first}
	for _, p := range patterns {
		sub.wishes.wanted[p] = true
	}
	sub.ctx, sub.cancel = context.WithCancel(context.Background())
	go sub.run()

	ctx, cancel := context.WithTimeout(ctx, s.cfg.HandshakeTimeout)
	defer cancel()
	sub.mu.Lock()
	err := sub.await(ctx, first)
	sub.mu.Unlock()
	if err != nil {
		_ = sub.Close()
		return nil, fmt.Errorf("connect to Redis at %s: %w", s.label, err)
	}
	return sub, nil
}

func (s *subscription) run() {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.done)
		s.changed.Broadcast()
	}()
	tries := 1 // until the constructor fails
	if _, cluster := s.client.(*goredis.ClusterClient); cluster {
		tries = 5 // another node may be alive
	}
	for s.ctx.Err() == nil {
		// One call of Poll is one outage: its pauses grow until a connection works.
		_ = await.Poll(s.ctx, func() bool {
			worked, err := s.serve()
			s.mourn(worked, err)
			if tries--; tries == 0 && !s.opened {
				s.cancel()
			}
			return worked
		})
	}
}

// serve runs one connection until it fails, and reports whether it had worked.
func (s *subscription) serve() (worked bool, err error) {
	if s.node, err = s.pickNode(s.ctx, s.node); err != nil {
		return false, err
	}
	c, err := s.connect(s.ctx, s.node, s.presence, s.queue)
	if err != nil {
		return false, err
	}
	defer func() { err = c.close(err) }()
	s.mu.Lock()
	s.wishes.restart()
	s.mu.Unlock()
	s.unheard = nil
	if err = s.reconcile(c, false); err == nil && s.hasSentinel() {
		err = c.followMaster()
	}
	if err == nil {
		err = c.join(s.presence) // last, so that whoever counts it can publish
	}
	if err != nil {
		return false, err
	}
	if s.opened {
		s.cfg.OnEvent(pubsub.Event{Kind: pubsub.Connected})
	}
	for s.opened = true; err == nil; {
		if err = s.reconcile(c, true); err == nil {
			err = c.idle(s.bell)
		}
	}
	return true, err
}

// mourn reports the end of a connection, or of an attempt at one.
func (s *subscription) mourn(worked bool, cause error) {
	if s.ctx.Err() != nil {
		return
	}
	s.mu.Lock()
	s.failure = cause
	s.mu.Unlock()
	if worked {
		s.cfg.OnEvent(pubsub.Event{Kind: pubsub.Disconnected, Err: cause})
		s.gap(fmt.Errorf("lost the connection to Redis: %w", cause))
	} else if s.opened {
		s.cfg.OnEvent(pubsub.Event{Kind: pubsub.Failed, Err: cause})
	}
}

func (s *subscription) gap(cause error) {
	if s.queue != nil {
		s.queue.put(s.ctx, item{}, cause)
	}
}

// reconcile makes requests until the server has what is wanted. On a connection
// that is present, that settles the change that a caller is waiting for.
func (s *subscription) reconcile(c *connection, present bool) error {
	for {
		if present && len(s.unheard) > 0 {
			s.gap(errors.Join(s.unheard...))
			s.unheard = nil
		}
		s.mu.Lock()
		requests := s.wishes.next()
		if len(requests) == 0 && present {
			if s.failure = nil; s.change != nil {
				s.change.settled = true
				s.changed.Broadcast()
			}
		}
		s.mu.Unlock()
		if len(requests) == 0 {
			return nil
		}
		refusals, err := c.ask(requests...)
		if err != nil {
			return err
		}
		s.mu.Lock()
		for i, r := range requests {
			s.answered(r, refusals[i])
		}
		s.mu.Unlock()
	}
}

// answered records the server's answer. A refused pattern must not hold up the rest.
func (s *subscription) answered(r request, refusal error) {
	if refusal == nil || !r.add { // the socket filters out what the server won't stop sending
		s.wishes.done(r)
		return
	}
	name := r.Text
	if r.Prefix {
		name += "*"
	}
	refusal = fmt.Errorf("subscribing to %q: %w", name, refusal)
	if s.change != nil && slices.Contains(s.change.added, r.Pattern) {
		s.wishes.remove(r.Pattern)
		s.change.refusal = errors.Join(s.change.refusal, refusal)
	} else if s.wishes.wanted[r.Pattern] {
		s.wishes.suspend(r.Pattern)
		s.unheard = append(s.unheard, refusal)
	}
}

func (s *subscription) Subscribe(ctx context.Context, patterns []pubsub.Pattern) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range patterns {
		s.wishes.add(p)
	}
	return s.await(ctx, &change{added: patterns})
}

func (s *subscription) Unsubscribe(ctx context.Context, patterns []pubsub.Pattern) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range patterns {
		if p != bare {
			s.wishes.remove(p)
		}
	}
	return s.await(ctx, new(change))
}

// await waits, with the lock, until the server has answered a change.
func (s *subscription) await(ctx context.Context, c *change) error {
	s.change = c
	defer func() { s.change = nil }()
	for s.bell.Ring(); !c.settled; {
		if s.ctx.Err() != nil {
			return cmp.Or(c.refusal, s.failure, pubsub.ErrClosed)
		}
		if err := s.changed.Wait(ctx, &s.mu); err != nil {
			return errors.Join(err, c.refusal, s.failure)
		}
	}
	return c.refusal
}

func (s *subscription) Close() error {
	s.cancel()
	<-s.done
	return s.close()
}
