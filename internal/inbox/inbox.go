// Package inbox is the receiving side of a socket: it reads ahead from each
// link within bounds, and hands out bodies fairly and in order.
package inbox

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A turn is how many bytes one link may deliver while others wait.
const turn = 32 << 10

// An Inbox merges the links of a socket, each labelled with a P. It is safe
// for concurrent use. A receiver holds the lock around Next, Fill and what it
// does with the body, which lets it filter and copy under the same lock.
type Inbox[P any] struct {
	sync.Mutex
	run      []byte // the current run
	at       int    // where its next frame starts
	stop     int    // where the turn ends
	head     int
	buf      *wire.Buffer
	from     *Source[P]
	filtered int64  // in this turn
	slab     []byte // a copy of the stretch of run that ends at slabEnd
	slabEnd  int

	sources  map[*Source[P]]struct{} // the links that have not ended
	ready    []*Source[P]            // those with something queued, in turn
	leaving  map[string][]*Source[P] // by endpoint: hung up and not yet drained, in that order
	starved  []*Source[P]            // waiting for the total to fall
	attached int64
	queued   int
	waiters  int
	arrived  await.Signal
	finished bool  // io.EOF follows the last message
	closed   error // what every receiver gets
	totals   Counts
}

// Counts say what has arrived.
type Counts struct{ Received, ReceivedBytes, Filtered, Gaps int64 }

// New returns an inbox with no links.
func New[P any]() *Inbox[P] {
	return &Inbox[P]{sources: map[*Source[P]]struct{}{}, leaving: map[string][]*Source[P]{}}
}

// Ready reports whether Next may be called. If not, call Fill.
func (in *Inbox[P]) Ready() bool { return in.at < in.stop }

// Next takes a body. It is valid until the lock is released, or while a Loan
// covers it.
func (in *Inbox[P]) Next() (body []byte) {
	start := in.at + in.head
	in.at = start + wire.Length(in.run[start-wire.Head:])
	return in.run[start:in.at:in.at]
}

// From is the label of the link that the last body came from.
func (in *Inbox[P]) From() P { return in.from.label }

// Reject counts the last body as filtered out.
func (in *Inbox[P]) Reject() { in.filtered++ }

// Fill makes the inbox Ready, or returns the gap or the error that comes
// next. It releases the lock while it waits.
func (in *Inbox[P]) Fill(ctx context.Context) error {
	for in.closed == nil {
		if err := ctx.Err(); err != nil || in.Ready() {
			return err
		}
		in.endTurn()
		if s := in.pick(); s != nil {
			return in.beginTurn(s)
		}
		if in.finished && in.queued == 0 && len(in.sources) == 0 {
			return io.EOF
		}
		if s := in.only(); s != nil && !s.reading && s.err == nil && len(s.queue) == 0 {
			s.readFor(ctx)
			continue
		}
		in.waiters++
		_ = in.arrived.Wait(ctx, &in.Mutex) // the loop looks at ctx
		in.waiters--
	}
	return in.closed
}

func (in *Inbox[P]) only() *Source[P] {
	if len(in.sources) == 1 {
		for s := range in.sources {
			return s
		}
	}
	return nil
}

// pick chooses the link whose turn it is.
func (in *Inbox[P]) pick() *Source[P] {
	for i, s := range in.ready {
		if !s.heldBack() {
			in.ready, s.listed = slices.Delete(in.ready, i, i+1), false
			return s
		}
	}
	return nil
}

func (in *Inbox[P]) beginTurn(s *Source[P]) error {
	next := s.queue[0]
	if next.gap != nil {
		s.pop()
		s.list()
		return next.gap
	}
	in.from, in.run, in.head, in.buf = s, next.Data, next.Head, next.Buf
	in.stop, in.slabEnd = min(turn, len(in.run)), 0
	return nil
}

func (in *Inbox[P]) endTurn() {
	s := in.from
	if s == nil {
		return
	}
	s.counts.Filtered += in.filtered
	in.totals.Filtered += in.filtered
	s.charge(-in.at)
	if s.queue[0].Data = in.run[in.at:]; in.at == len(in.run) {
		s.pop()
	}
	s.list()
	in.from, in.run, in.buf, in.slab = nil, nil, nil, nil
	in.at, in.stop, in.filtered = 0, 0, 0
}

// Finish says that no more links will come: receivers get io.EOF once the
// present ones have ended and are drained.
func (in *Inbox[P]) Finish() {
	in.Lock()
	defer in.Unlock()
	in.finished = true
	in.arrived.Broadcast()
}

// Close makes receivers fail with cause. Links are still read, and their
// frames thrown away, so that a peer that is sending doesn't block.
func (in *Inbox[P]) Close(cause error) {
	in.Lock()
	defer in.Unlock()
	in.endTurn()
	in.closed, in.ready = cause, nil
	clear(in.leaving)
	for s := range in.sources {
		for len(s.queue) > 0 {
			s.pop()
		}
		s.disturb()
		s.ring()
	}
	in.arrived.Broadcast()
}

// Totals covers every link, past and present.
func (in *Inbox[P]) Totals() Counts {
	in.Lock()
	defer in.Unlock()
	n := in.totals
	n.Filtered += in.filtered
	return n
}

// A Loan keeps bodies valid after the lock is released. The zero value is
// ready, and must be returned after use.
type Loan struct{ buf *wire.Buffer }

// Lend makes loan cover the last body.
func (in *Inbox[P]) Lend(loan *Loan) {
	if loan.buf != in.buf {
		loan.buf.Release()
		loan.buf = in.buf.Retain()
	}
}

// Return ends the loan.
func (l *Loan) Return() {
	l.buf.Release()
	l.buf = nil
}
