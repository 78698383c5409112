package wire

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// A Conduit is a one-way Stream within the process. It passes runs by
// reference, so nothing is copied.
type Conduit struct {
	limit     int // the largest body that Read lets through
	items     chan item
	interrupt chan struct{}
	passed    atomic.Int64

	once  sync.Once
	ended chan struct{}
	cause error // set before ended is closed

	refused error // the reader's own: an oversized frame follows the last run
}

type item struct {
	run  Run
	skip error
}

// NewConduit returns a conduit whose Read refuses bodies over limit.
func NewConduit(limit int) *Conduit {
	return &Conduit{
		limit:     limit,
		items:     make(chan item, 2),
		interrupt: make(chan struct{}, 1),
		ended:     make(chan struct{}),
	}
}

// Write implements Sink.
func (c *Conduit) Write(run Run) error {
	run.Buf.Retain()
	return c.put(item{run: run})
}

// Skip makes Read return a Skip at this place in the stream.
func (c *Conduit) Skip(cause error) error { return c.put(item{skip: &Skip{cause}}) }

func (c *Conduit) put(it item) error {
	if !c.HungUp() {
		select {
		case c.items <- it:
			c.passed.Add(1)
			return nil
		case <-c.ended:
		}
	}
	it.run.Buf.Release()
	return net.ErrClosed
}

// TryWrite implements Sink.
func (c *Conduit) TryWrite(run Run) bool {
	return len(c.items) < cap(c.items) && c.Write(run) == nil
}

// Read implements Source. What was written before the end is still delivered.
func (c *Conduit) Read() (Run, error) {
	if c.refused != nil {
		return Run{}, c.refused
	}
	var it item
	select {
	case it = <-c.items:
	case <-c.interrupt:
		return Run{}, ErrInterrupted
	case <-c.ended:
		if len(c.items) == 0 {
			return Run{}, c.cause
		}
		it = <-c.items
	}
	if len(it.run.Data) <= c.limit {
		return it.run, it.skip
	}
	var run Run
	if run, _, c.refused = Split(it.run.Data, Head, c.limit); run.Count == 0 {
		return Run{}, c.refused
	}
	run.Buf = it.run.Buf
	return run, nil
}

// Interrupt implements Source.
func (c *Conduit) Interrupt() {
	select {
	case c.interrupt <- struct{}{}:
	default:
	}
}

// HungUp implements Source.
func (c *Conduit) HungUp() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// Sender returns the writing end as a Stream, whose Read only reports the end.
func (c *Conduit) Sender() Stream { return sender{c} }

type sender struct{ *Conduit }

func (s sender) Read() (Run, error) {
	<-s.ended
	return Run{}, io.EOF
}

// Progress implements Sink.
func (c *Conduit) Progress() (mark int64, undelivered int) { return c.passed.Load(), 0 }

// Finish implements Sink.
func (c *Conduit) Finish() { c.end(io.EOF) }

// Abort implements Sink.
func (c *Conduit) Abort() { c.end(errAborted) }

// Close implements Sink.
func (c *Conduit) Close() error {
	c.end(io.EOF)
	return nil
}

func (c *Conduit) end(cause error) {
	c.once.Do(func() {
		c.cause = cause
		close(c.ended)
	})
}
