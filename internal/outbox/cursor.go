package outbox

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Cursor is one peer's place in the log. The slowest cursor decides which
// segments can be reused. Its methods are safe for concurrent use.
type Cursor struct {
	log  *Log
	sink wire.Sink
	bell chan struct{} // wakes the writer

	seg     *segment // nil while the peer is skipping
	at      position // the first frame not yet taken
	first   int64    // the message at which the peer joined
	settled int64    // all before this message is written or given up
	replay  [][]byte // retained frames that go before at
	flight  wire.Run // taken, and not yet written
	counts  Counts   // without what can be derived from the fields above
	idleAt  time.Duration
	stall   stall

	finishing bool  // end the stream cleanly once all is written
	stopped   bool  // write no more
	cut       bool  // the log gave the peer up
	cause     error // why it stopped; nil for a clean end
	gone      bool
}

// Attach adds a peer, which is owed every message from now on. The caller
// must call Run.
func (l *Log) Attach(sink wire.Sink) *Cursor {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.held
	if c == nil {
		c = &Cursor{log: l, at: l.end, first: l.end.messages}
		c.moveTo(l.tail)
	}
	c.sink, c.bell, c.settled, c.stall = sink, make(chan struct{}, 1), -1, stall{}
	c.replaySince(-1)
	l.held = nil
	l.cursors[c] = struct{}{}
	return c
}

// Run writes the peer's messages until the log is closed or the link ends,
// and then detaches the cursor. It returns the cause if the log cut the peer off.
func (c *Cursor) Run() error {
	l := c.log
	l.mu.Lock()
	defer l.mu.Unlock()
	finished := false
	for !c.stopped {
		switch {
		case c.take():
			run := c.flight
			l.mu.Unlock()
			err := c.sink.Write(run)
			l.mu.Lock()
			c.wrote(err)
		case c.finishing:
			l.unlocked(c.sink.Finish)
			c.stopped, finished = true, true
		default:
			c.idleAt = time.Since(epoch)
			l.sleepers = append(l.sleepers, c)
			l.mu.Unlock()
			<-c.bell
			l.mu.Lock()
		}
	}
	// After a failed write the link stays open: it may have frames left to read.
	if c.cut {
		l.unlocked(c.sink.Abort)
	} else if finished {
		l.unlocked(func() { _ = c.sink.Close() })
	}
	c.detach()
	if c.cut {
		return c.cause
	}
	return nil
}

// Stop tells the cursor that its link has ended, cleanly if cause is nil.
func (c *Cursor) Stop(cause error) {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	c.stop(cause)
}

func (c *Cursor) stop(cause error) {
	if !c.stopped {
		c.stopped, c.cause = true, cause
		c.rouse()
	}
}

// rouse wakes this cursor's writer alone.
func (c *Cursor) rouse() {
	if i := slices.Index(c.log.sleepers, c); i >= 0 {
		c.log.sleepers = slices.Delete(c.log.sleepers, i, i+1)
		c.bell <- struct{}{}
	}
}

var epoch = time.Now()

// A message that finds the link idle for this long is not part of a burst.
const loneAfter = 3 * time.Microsecond

// wake gets new frames on their way. The caller writes a lone message itself,
// which saves a switch of goroutines. In a burst that would cost a system call
// for each message, so there the writers take over and send whatever has
// gathered each time they are free.
func (l *Log) wake() {
	if c := l.sleepers[0]; len(l.cursors) == 1 && (l.end.bytes-c.at.bytes >= bypassFrom || time.Since(epoch)-c.idleAt > loneAfter) {
		if c.take() && c.sink.TryWrite(c.flight) {
			c.wrote(nil)
			if !c.take() {
				c.idleAt = time.Since(epoch)
				return
			}
		}
	}
	for _, c := range l.sleepers {
		c.bell <- struct{}{}
	}
	clear(l.sleepers)
	l.sleepers = l.sleepers[:0]
}

// take puts the next run in flight, and reports whether there is one.
func (c *Cursor) take() bool {
	l := c.log
	if c.flight.Count > 0 {
		return true
	}
	if c.seg == nil && len(c.replay) == 0 {
		c.counts.Dropped += l.end.messages - c.at.messages
		c.replaySince(c.at.messages)
		c.at = l.end
		c.moveTo(l.tail)
	}
	if len(c.replay) > 0 {
		c.flight, c.replay = pack(c.replay)
		return true
	}
	c.settled = c.at.messages
	if l.flushing > 0 {
		l.moved.Broadcast()
	}
	for c.seg.next != nil && c.at == c.seg.next.start {
		c.moveTo(c.seg.next)
		l.trim()
	}
	end, start := l.endOf(c.seg), c.seg.start.bytes
	if c.at == end {
		return false
	}
	c.flight = wire.Run{
		Data:  c.seg.buf.B[c.at.bytes-start : end.bytes-start],
		Head:  wire.Head,
		Count: int(end.messages - c.at.messages),
		Buf:   c.seg.buf.Retain(),
	}
	if c.at = end; end.bytes > l.taken.bytes {
		l.taken = end
	}
	return true
}

// wrote books the outcome of the run in flight. A failed run is never tried
// again, because part of it may have arrived.
func (c *Cursor) wrote(err error) {
	run := c.flight
	if err == nil {
		c.counts.Sent += int64(run.Count)
		c.counts.SentBytes += int64(run.BodyBytes())
	} else if skip, ok := errors.AsType[*wire.Skip](err); ok {
		c.counts.Lost += int64(run.Count)
		c.log.loss.add(int64(run.Count), int64(run.BodyBytes()), skip.Cause)
	} else {
		c.stop(err)
		return
	}
	run.Buf.Release()
	c.flight = wire.Run{}
}

func (c *Cursor) replaySince(message int64) {
	if r := c.log.retained; r != nil {
		c.replay = r.since(message)
		c.counts.Accepted += int64(len(c.replay))
	}
}

func (c *Cursor) moveTo(s *segment) {
	if c.seg != nil {
		c.seg.cursors--
	}
	if c.seg = s; s != nil {
		s.cursors++
	}
}

var errPeerLeft = errors.New("the peer left")

// detach closes the peer's books.
func (c *Cursor) detach() {
	l := c.log
	delete(l.cursors, c)
	owed := l.end
	if l.cfg.Hold && len(l.cursors) == 0 {
		// What no peer has been sent can wait for the next without risk of a
		// duplicate. A strict log's messages were meant for this peer alone.
		if !l.cfg.Strict && !c.cut {
			if owed = l.taken; owed.bytes < c.at.bytes {
				owed = c.at
			}
		}
		l.hold(c.seg, owed)
	}
	n := c.countsUpTo(owed)
	_, undelivered := c.sink.Progress()
	left := n.Waiting > 0 || n.Sent > 0 && undelivered > 0
	unconfirmed := c.cause != nil && c.at.messages > max(c.first, l.flushed)
	if c.cut && left || l.cfg.Strict && (left || unconfirmed) {
		l.loss.add(n.Waiting, n.WaitingBytes+int64(undelivered), cmp.Or(c.cause, errPeerLeft))
	}
	n.Lost, n.Waiting, n.WaitingBytes = n.Lost+n.Waiting, 0, 0
	l.totals.add(n)

	c.flight.Buf.Release()
	c.counts, c.flight, c.replay, c.gone = n, wire.Run{}, nil, true
	c.moveTo(nil)
	l.free = nil
	l.trim()
	l.moved.Broadcast()
}
