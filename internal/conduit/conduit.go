// Package conduit links two sockets within the process. It passes runs by
// reference, so nothing is copied.
package conduit

import (
	"cmp"
	"context"
	"io"
	"net"
	"sync/atomic"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// An End is a wire.Stream, with that interface's rules for concurrent use.
type End struct {
	ctx       context.Context // both ends'
	cancel    context.CancelCauseFunc
	in, out   chan item
	interrupt await.Bell
	passed    atomic.Int64

	limit   int   // the largest body that Read lets through
	refused error // an oversized frame follows the last run
}

type item struct {
	run  wire.Run
	miss error
}

// New returns two ends, each with its limit for the bodies that it reads.
func New(limitA, limitB int) (a, b *End) {
	ctx, cancel := context.WithCancelCause(context.Background())
	there, back := make(chan item, 3), make(chan item, 3)
	return &End{ctx: ctx, cancel: cancel, in: back, out: there, interrupt: await.NewBell(), limit: limitA},
		&End{ctx: ctx, cancel: cancel, in: there, out: back, interrupt: await.NewBell(), limit: limitB}
}

// Write implements wire.Stream.
func (e *End) Write(run wire.Run) error {
	if len(run.Data) == 0 {
		return nil
	}
	run.Buf.Retain()
	return e.put(item{run: run})
}

// Miss makes the other end's Read return a wire.Miss at this place in the stream.
func (e *End) Miss(cause error) error { return e.put(item{miss: &wire.Miss{Cause: cause}}) }

func (e *End) put(it item) error {
	if !e.HungUp() {
		select {
		case e.out <- it:
			e.passed.Add(1)
			return nil
		case <-e.ctx.Done():
		}
	}
	it.run.Buf.Release()
	return net.ErrClosed
}

// Offer implements wire.Stream.
func (e *End) Offer(run wire.Run, tail []byte) wire.Outcome {
	if tail != nil || e.HungUp() {
		return wire.Declined
	}
	run.Buf.Retain()
	select {
	case e.out <- item{run: run}:
		e.passed.Add(1)
		return wire.Sent
	default:
		run.Buf.Release()
		return wire.Declined
	}
}

// Read implements wire.Source. What was written before the end is still delivered.
func (e *End) Read() (wire.Run, error) {
	if e.refused != nil {
		return wire.Run{}, e.refused
	}
	var it item
	select {
	case it = <-e.in:
	case <-e.interrupt:
		return wire.Run{}, wire.ErrInterrupted
	case <-e.ctx.Done():
		if len(e.in) == 0 {
			return wire.Run{}, context.Cause(e.ctx)
		}
		it = <-e.in
	}
	if len(it.run.Data) <= e.limit {
		return it.run, it.miss
	}
	var run wire.Run
	if run, _, e.refused = wire.Split(it.run.Data, wire.Head, e.limit); run.Count == 0 {
		return wire.Run{}, e.refused
	}
	run.Buf = it.run.Buf
	return run, nil
}

// Interrupt implements wire.Source.
func (e *End) Interrupt() { e.interrupt.Ring() }

// HungUp implements wire.Source.
func (e *End) HungUp() bool { return e.ctx.Err() != nil }

// Written implements wire.Stream.
func (e *End) Written() int64 { return e.passed.Load() }

// Close implements wire.Stream. Both ends learn the cause.
func (e *End) Close(cause error) { e.cancel(cmp.Or(cause, io.EOF)) }
