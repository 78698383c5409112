package exchange

import (
	"context"
	"errors"
	"time"

	"github.com/mangrove-sp/mangrove/internal/socket"
)

// One goroutine at a time reads the socket. It never waits for a handler, so a result or a
// cancellation is not stuck behind work. But a switch of goroutines doubles a lone call's round
// trip. So the reader may step aside, to run a quick handler or to let the next caller read its
// own reply. If nobody has taken over after this long, a new goroutine does.
const stepAsideFor = time.Millisecond

// A reader is that role. The core's lock guards it.
type reader struct {
	hand    *socket.Hand
	reading bool
	drained bool // the socket has closed

	turns, seen int // how often the role was left, and that at the timer's last look
	standby     *time.Timer
	standing    bool
}

var errAside = errors.New("the reader steps aside")

// read is called with the lock, while nobody reads. It takes the role until ctx ends, or enough
// reports true after some messages.
func (c *core[L]) read(ctx context.Context, enough func() bool) {
	var from *socket.Lane
	var l, none L
	hear := func(_, body []byte) error {
		if from == nil { // the lock is taken once for all that the inbox has dealt together
			x, _ := c.hand.Last()
			c.mu.Lock()
			from, l = x.Lane, c.lanes[x.Lane]
		}
		if l == none {
			return nil
		}
		return c.side.hear(l, body)
	}
	pause := func() error {
		if from == nil {
			return nil
		}
		aside := enough()
		if from = nil; l != none {
			c.side.changed(l)
		}
		if aside {
			return errAside
		}
		c.mu.Unlock()
		return nil
	}
	for c.reading = true; ; {
		c.mu.Unlock()
		ours, err := c.hand.Scan(ctx, hear, pause)
		if ours == errAside { //nolint:errorlint // it is not wrapped
			break
		}
		end, ok := errors.AsType[*socket.LaneEnd](err)
		if ours != nil {
			end, from = &socket.LaneEnd{Lane: from, Cause: ours}, nil
			c.end(end)
			c.mu.Unlock()
		}
		if end != nil {
			end.Lane.Drop(end.Cause)
		}
		if c.mu.Lock(); ok {
			c.end(end)
		}
		if c.drained = errors.Is(err, socket.ErrClosed); end == nil || enough() {
			break
		}
	}
	c.reading, c.turns = false, c.turns+1
	if c.drained {
		c.settled.Broadcast()
	} else if !c.standing {
		c.standing, c.seen = true, c.turns
		c.standby.Reset(stepAsideFor)
	}
}

func (c *core[L]) end(end *socket.LaneEnd) {
	if l, known := c.lanes[end.Lane]; known {
		delete(c.lanes, end.Lane)
		l.common().linked = false
		c.side.ended(l, end.Cause)
		c.settled.Broadcast()
	}
}

// standBy reads if nobody has since its last look.
func (c *core[L]) standBy() {
	c.mu.Lock()
	if c.standing = c.seen != c.turns; c.standing {
		c.seen = c.turns
		c.standby.Reset(stepAsideFor)
		c.mu.Unlock()
		return
	}
	c.mu.Unlock()
	c.attend()
}

// attend reads unless somebody does, and for as long as the side wants.
func (c *core[L]) attend() {
	for more := true; more; more = c.side.meanwhile() {
		c.mu.Lock()
		if c.reading || c.drained {
			c.mu.Unlock()
			return
		}
		aside := false
		c.read(context.Background(), func() bool { aside = c.side.stepsAside(); return aside })
		if c.mu.Unlock(); !aside {
			return
		}
	}
}
