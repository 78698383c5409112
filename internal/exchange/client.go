package exchange

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/track"
)

// ErrUnknown is the error of a call that may or may not have run.
var ErrUnknown = errors.New("the call's outcome is unknown")

// A Client is the asker of calls. It is safe for concurrent use.
type Client struct{ asker[call] }

type call struct {
	deadline time.Time
	at       *target[call] // nil while it waits for a server
	id       int64
	tries    int  // servers that it has been sent to
	over     bool // its caller has the outcome, or wants none
	done     chan struct{}
	reply    []byte
	err      error
}

func (k *call) isLate() bool { return !k.deadline.IsZero() && time.Until(k.deadline) <= 0 }

// NewClient returns a client with its first endpoint.
func NewClient(ctx context.Context, cfg Config) (*Client, error) {
	c := &Client{asker[call]{plainWindow: 128}}
	c.pattern = c
	return c, c.start(ctx, cfg, socket.Req, &c.asker)
}

// Call returns a server's answer. It has no use for payload afterwards.
func (c *Client) Call(ctx context.Context, payload []byte) ([]byte, error) {
	if err := cmp.Or(ctx.Err(), check(payload, c.cfg.MaxSize)); err != nil {
		return nil, err
	}
	k := &call{done: make(chan struct{})}
	k.deadline, _ = ctx.Deadline()
	c.mu.Lock()
	if c.closing {
		c.mu.Unlock()
		return nil, socket.ErrClosed
	}
	c.lone = c.traffic.Waiting == 0
	if c.accept(payload, k); !c.reading && !c.drained {
		if k.at != nil {
			c.read(ctx, func() bool { return k.over || k.at == nil })
		}
		if c.traffic.Waiting > 0 {
			go c.attend()
		}
	}
	c.mu.Unlock()
	select {
	case <-k.done:
	case <-ctx.Done():
		c.cancel(k, payload, ctx.Err())
	}
	if errors.Is(k.err, context.DeadlineExceeded) && k.isLate() {
		<-ctx.Done() // so that the caller finds its context ended
	}
	return k.reply, c.socket.Explain(k.err)
}

func (c *Client) cancel(k *call, payload []byte, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k.over {
		return
	}
	c.finish(&ticket[call]{payload: payload, more: k}, nil, cause)
	switch l := k.at; {
	case l == nil:
		if c.buffered -= overhead + len(payload); int64(c.waiting.n) > 2*c.traffic.Waiting { // mostly given up
			c.waiting.keep(func(t ticket[call]) bool { return !t.more.over })
		}
	case l.Plain: // it may never answer
		c.conclude(l, k.id, k.id, nil, cause)
		c.changed(l)
	default: // the call keeps its place in the window until the handler has returned
		c.header = appendHeader(c.header[:0], kindCancel, k.id, 0)
		c.put(&l.lane, nil, false)
	}
}

func (c *Client) finish(t *ticket[call], reply []byte, err error) {
	if k := t.more; !k.over {
		if k.over, k.err = true, err; err == nil {
			k.reply = c.copies.Payload(reply)
			c.traffic.Received++
			c.traffic.ReceivedBytes += int64(len(reply))
		}
		book(&c.traffic, len(t.payload), err == nil)
		close(k.done)
	}
}

func (c *Client) offer(*target[call]) {}

func (c *Client) frame(to []byte, l *target[call], t *ticket[call]) []byte {
	k, limit := t.more, int64(0)
	if k.at, k.id = l, t.id; l.Plain {
		return binary.BigEndian.AppendUint32(to, uint32(t.id)|idBit)
	} else if !k.deadline.IsZero() {
		limit = max(0, time.Until(k.deadline).Microseconds()) + 1
	}
	if k.tries++; k.tries < len(c.lanes) {
		return appendHeader(to, kindTask, limit, mayMove)
	}
	return appendHeader(to, kindTask, limit, 0)
}

func (c *Client) hearPlain(l *target[call], body []byte) error {
	trace, reply := cutTrace(body)
	if len(trace) != 4 {
		return track.Violation("its reply has no request id")
	}
	id := l.last - int64((uint32(l.last)-binary.BigEndian.Uint32(trace))&^idBit)
	c.conclude(l, id, id, reply, nil)
	return nil
}

// settle takes no outcome after the deadline. What a handler returns because its own
// context has ended may be quicker than the caller's timer.
func (c *Client) settle(_ *target[call], t *ticket[call], reply []byte, err error) {
	if t.more.isLate() {
		err = context.DeadlineExceeded
	}
	c.finish(t, reply, err)
}

func (c *Client) wanted(t *ticket[call]) bool {
	t.more.at = nil
	return !t.more.over
}

func (c *Client) orphan(l *target[call], cause error) {
	if c.cfg.Retry {
		c.takeBack(l, 0, l.last)
	} else {
		c.conclude(l, 0, l.last, nil, fmt.Errorf("%w: the server at %v is gone: %w", ErrUnknown, l.Peer, cmp.Or(cause, outbox.ErrPeerLeft)))
	}
}

// Close ends the calls that are under way.
func (c *Client) Close() error {
	return c.closer.Do(context.Background(), func(ctx context.Context) error {
		c.mu.Lock()
		for c.closing = true; c.waiting.n > 0; {
			t := c.waiting.pop()
			c.finish(&t, nil, socket.ErrClosed)
		}
		for _, l := range c.lanes {
			c.conclude(l, 0, l.last, nil, fmt.Errorf("%w: %w", ErrUnknown, socket.ErrClosed))
		}
		c.mu.Unlock()
		ctx, cancel := context.WithTimeout(ctx, outbox.Grace(c.cfg.StallTimeout)) // nothing is left to deliver but the end
		defer cancel()
		c.release(ctx)
		return nil
	})
}
