// Package inbox is the receiving side of a socket: it reads ahead from each
// link within bounds, and hands out messages fairly and in order.
package inbox

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/intern"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A turn is how many bytes one link may deliver while others wait.
const turn = 32 << 10

// An Inbox merges the links of a socket, each labelled with a P. It is safe
// for concurrent use.
type Inbox[P any] struct {
	mu     sync.Mutex // guards all below, and the sources
	sieve  filter.Sieve
	topics intern.Strings
	topic  string // the sieve's, safe to keep; empty until somebody needs it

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

// New returns an inbox with no links and no patterns. Each body has a header
// of so many bytes, and then the format.
func New[P any](format filter.Format, header int) *Inbox[P] {
	return &Inbox[P]{sieve: filter.Sieve{Format: format, Header: header}, sources: map[*Source[P]]struct{}{}, leaving: map[string][]*Source[P]{}}
}

// Edit runs f on the patterns, which apply to every message not yet handed out.
func (in *Inbox[P]) Edit(f func(*filter.Set)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	f(in.sieve.Edit())
}

// fill begins a turn, or returns the gap or the error that comes
// next. It releases the lock while it waits.
func (in *Inbox[P]) fill(ctx context.Context) error {
	for in.closed == nil {
		if err := ctx.Err(); err != nil || in.at < in.stop {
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
		_ = in.arrived.Wait(ctx, &in.mu) // the loop looks at ctx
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
		if !s.mustYield() {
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
	in.mu.Lock()
	defer in.mu.Unlock()
	in.finished = true
	in.arrived.Broadcast()
}

// Close makes receivers fail with cause. Links are still read, and their
// frames thrown away, so that a peer that is sending doesn't block.
func (in *Inbox[P]) Close(cause error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.endTurn()
	in.closed, in.ready = cause, nil
	clear(in.leaving)
	for s := range in.sources {
		for len(s.queue) > 0 {
			s.pop()
		}
		s.disturb()
		s.bell.Ring()
	}
	in.arrived.Broadcast()
}

// Totals covers every link, past and present.
func (in *Inbox[P]) Totals() Counts {
	in.mu.Lock()
	defer in.mu.Unlock()
	n := in.totals
	n.Filtered += in.filtered
	return n
}
