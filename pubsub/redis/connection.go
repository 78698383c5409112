package redis

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/pubsub"
)

const (
	// maxRequests may be unanswered at once.
	maxRequests = 256
	// A connection is checked this often in a StallTimeout.
	beatsPerStall = 10
)

// A request adds or removes one pattern. Each is a command of its own, since
// Redis refuses a command as a whole and doesn't say for which name.
type request struct {
	pubsub.Pattern
	add bool
}

// A connection is one subscribed connection, which ends at its first failure.
// go-redis would reconnect by itself, but without saying what was missed. One
// goroutine at a time may make requests.
type connection struct {
	*session
	conn    *goredis.PubSub
	ctx     context.Context // its cause is why the connection has ended
	fail    context.CancelCauseFunc
	replies chan error   // one for each command, in order
	heard   atomic.Int64 // grows with all that is read, and is odd while the queue holds the reader up
	running sync.WaitGroup
}

// connect starts a connection. It puts messages in q once presence is subscribed,
// which comes last, so that what follows a gap is whole on every topic.
func (s *session) connect(ctx context.Context, n node, presence string, q *queue) (*connection, error) {
	c := &connection{session: s, conn: n.Subscribe(ctx), replies: make(chan error, maxRequests)}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	context.AfterFunc(c.ctx, func() { _ = c.conn.Close() })
	if err := c.conn.Ping(c.ctx); err != nil { // it dials
		return nil, explainHangUp(c.close(err))
	}
	c.running.Go(func() { c.fail(c.read(ctx, presence, q)) })
	c.running.Go(c.watchSilence)
	if _, err := c.reply(); err != nil {
		return nil, explainHangUp(c.close(err))
	}
	return c, nil
}

// close returns the first cause of the connection's end. A command that comes after
// that one only learns that the connection is closed.
func (c *connection) close(cause error) error {
	c.fail(cause)
	_ = c.conn.Close()
	c.running.Wait()
	return context.Cause(c.ctx)
}

// read has a context that outlasts the connection, so that what it has read is kept.
func (c *connection) read(ctx context.Context, presence string, q *queue) error {
	var active inForce
	for present := false; ; {
		reply, err := c.conn.Receive(c.ctx)
		if err != nil && !isRefusal(err) && !isPassing(err) {
			return err
		}
		switch reply := reply.(type) {
		case *goredis.Message:
			c.heard.Add(1)
			if q != nil && present && reply.Channel != presence && active.isFirstCopy(reply) {
				q.put(ctx, item{reply.Channel, reply.Payload}, nil)
			}
			c.heard.Add(1)
			continue
		case *goredis.Subscription:
			active.update(reply)
			present = present || reply.Channel == presence
		}
		c.heard.Add(2)
		select {
		case c.replies <- err:
		case <-c.ctx.Done():
			return nil
		}
	}
}

// reply waits for the answer to the oldest command.
func (c *connection) reply() (refusal, err error) {
	select {
	case err = <-c.replies:
		if isRefusal(err) {
			return err, nil
		}
		return nil, err
	case <-c.ctx.Done():
		return nil, context.Cause(c.ctx)
	}
}

// ask makes up to maxRequests requests, and returns each one's refusal or nil.
func (c *connection) ask(requests ...request) (refusals []error, err error) {
	for _, r := range requests {
		if err := c.send(r); err != nil {
			return nil, err
		}
	}
	refusals = make([]error, len(requests))
	for i := range refusals {
		if refusals[i], err = c.reply(); err != nil {
			return nil, err
		}
	}
	return refusals, nil
}

func (c *connection) send(r request) error {
	name, subscribe, unsubscribe := r.Text, c.conn.Subscribe, c.conn.Unsubscribe
	if r.Prefix {
		name, subscribe, unsubscribe = escaper.Replace(r.Text)+"*", c.conn.PSubscribe, c.conn.PUnsubscribe
	}
	if r.add {
		return subscribe(c.ctx, name)
	}
	return unsubscribe(c.ctx, name)
}

// join subscribes to one of Mangrove's own channels.
func (c *connection) join(channel string) error {
	refusals, err := c.ask(request{pubsub.Pattern{Text: channel}, true})
	if err == nil && refusals[0] != nil {
		err = fmt.Errorf("subscribing to %q: %w", channel, refusals[0])
	}
	return err
}

func (c *connection) beat() time.Duration {
	return max(c.cfg.StallTimeout/beatsPerStall, time.Millisecond)
}

// idle keeps the server talking until the bell rings or the connection ends.
func (c *connection) idle(bell await.Bell) error {
	for {
		select {
		case <-bell:
			return nil
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		case err := <-c.replies:
			return errors.Join(errors.New("a reply came unasked"), err)
		case <-time.After(c.beat()):
		}
		if err := c.conn.Ping(c.ctx); err != nil {
			return err
		}
		if _, err := c.reply(); err != nil && !isPassing(err) { // any answer is a sign of life
			return err
		}
	}
}

// watchSilence counts beats and not time, so that a pause of this process isn't
// blamed on the server.
func (c *connection) watchSilence() {
	var last int64
	for silent := 0; await.Pause(c.ctx, c.beat()) == nil; {
		if heard := c.heard.Load(); heard != last || heard%2 == 1 {
			last, silent = heard, 0
		} else if silent++; silent == beatsPerStall {
			c.fail(fmt.Errorf("the server was silent for %v", c.cfg.StallTimeout))
		}
	}
}

var errDeposed = errors.New("another server has become the master")

// followMaster ends the connection when Sentinel has replaced its server. It
// subscribes to a channel of its own, by which the master can be asked for it.
func (c *connection) followMaster() error {
	channel := "mangrove|" + rand.Text()
	if err := c.join(channel); isRefusal(err) {
		c.cfg.Logger.Warn("mangrove: a failover will be noticed late; the ACL should allow &mangrove|*", "endpoint", c.label, "cause", err)
		return nil
	} else if err != nil {
		return err
	}
	go func() { // not waited for, since a frozen master can hold it up
		for await.Pause(c.ctx, c.beat()) == nil {
			if c.isStranded(c.ctx, channel) {
				c.fail(errDeposed)
			}
		}
	}()
	return nil
}
