package exchange

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/track"
)

// A Producer is the asker of jobs. It is safe for concurrent use.
type Producer struct {
	asker[history]
	retries []ticket[history] // jobs that have failed, and have attempts left
	timer   *time.Timer       // runs while there are any
	failed  queue[failure]    // for OnFailed. The first is with it
	ledger  ledger
}

// NewProducer returns a producer with its first endpoint.
func NewProducer(ctx context.Context, cfg Config) (*Producer, error) {
	p := &Producer{plainWindow: 1024, streaks: true}
	p.pattern = p
	return p, p.start(ctx, cfg, socket.Push, &p.asker)
}

// Send accepts a copy of a job, once there is room.
func (p *Producer) Send(ctx context.Context, payload []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	} else if err := check(payload, p.cfg.MaxSize); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closing {
		if p.buffered < p.cfg.SendBuffer && p.resting < p.cfg.ResumeBytes {
			p.accept(p.copies.Payload(payload), nil)
			return nil
		} else if err := p.settled.Wait(ctx, &p.mu); err != nil {
			return p.socket.Explain(err)
		}
	}
	return socket.ErrClosed
}

func (p *Producer) frame(to []byte, l *target[history], t *ticket[history]) []byte {
	switch {
	case l.Plain:
		if !l.watched {
			l.watched = true
			p.helpers.Go(func() { p.watch(l) })
		}
		return to
	case t.more == nil:
		return append(to, kindTask, 0, careNone)
	}
	return appendHeader(to, kindTask, int64(t.more.attempts), t.more.care)
}

// watch counts a plain worker's jobs as done once they have reached its kernel.
func (p *Producer) watch(l *target[history]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l.held.n > 0 {
		last := l.last
		p.mu.Unlock()
		arrived := l.Delivered(p.socket.Context())
		if p.mu.Lock(); !arrived { // the lane is ending
			return
		}
		p.conclude(l, 0, last, nil, nil)
		p.changed(l)
	}
	l.watched = false
}

func (p *Producer) hearPlain(*target[history], []byte) error {
	return track.Violation("a PULL socket sent data, which SP forbids")
}

// wanted keeps a last attempt that was given back out of the queue, from which any worker would get it.
func (p *Producer) wanted(t *ticket[history]) bool {
	last := t.more != nil && t.more.attempts > 0 && t.more.attempts == p.cfg.Attempts-1
	if last {
		p.buffered += overhead + len(t.payload)
		p.setAside(t)
	}
	return !last
}

func (p *Producer) settle(l *target[history], t *ticket[history], _ []byte, err error) {
	if err == nil {
		book(&p.traffic, len(t.payload), true)
		l.failing = 0
	} else {
		p.charge(l, t, err)
	}
}

var errNoWorker = errors.New("no worker was there to take them")

// Shutdown waits until every job has ended. It gives up when ctx ends, or when no worker has
// been there for StallTimeout.
func (p *Producer) Shutdown(ctx context.Context) error {
	return p.closer.Do(ctx, func(ctx context.Context) error {
		p.mu.Lock()
		p.closing = true
		p.settled.Broadcast()
		if cause := p.awaitJobs(ctx); cause != nil {
			p.abandon(cause)
		}
		p.mu.Unlock()
		p.release(ctx)
		return p.ledger.result()
	})
}

func (p *Producer) awaitJobs(ctx context.Context) error {
	for hope := time.Now(); p.traffic.Waiting > 0; {
		look, cancel := context.WithTimeout(ctx, p.cfg.StallTimeout/10)
		_ = p.settled.Wait(look, &p.mu) // the loop looks at both contexts
		cancel()
		for _, l := range p.lanes {
			if l.serving || l.held.n > 0 {
				hope = time.Now()
			}
		}
		if p.traffic.Waiting > 0 && ctx.Err() != nil {
			return context.Cause(ctx)
		} else if p.traffic.Waiting > 0 && time.Since(hope) >= p.cfg.StallTimeout {
			return p.socket.WithAttempt(errNoWorker)
		}
	}
	return nil
}

// abandon gives up every job that has not ended.
func (p *Producer) abandon(cause error) {
	for _, l := range p.lanes {
		p.takeBack(l, 0, l.last)
	}
	left := p.retries
	p.rest(-p.resting)
	for p.retries = nil; p.waiting.n > 0; {
		left = append(left, p.waiting.pop())
	}
	for _, t := range left {
		p.ledger.add(t.payload, cause) // even with OnFailed, since the job was not at fault
		p.fail(Task{Payload: t.payload, Attempt: cmp.Or(t.more, &history{}).attempts}, cause)
	}
}
