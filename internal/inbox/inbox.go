// Package inbox is the receiving side of a socket: it reads ahead from each
// link within bounds, hands out messages fairly and in order, and knows which
// of them the program has taken.
package inbox

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A turn is how many bytes one source may deliver while others wait.
const turn = 32 << 10

// Config describes an inbox.
type Config[P any] struct {
	Format    filter.Format
	Header    int                             // bytes of a protocol's own that open each body
	Gap       func(from P, cause error) error // makes what receivers get for a miss
	ManualAck bool
}

// An Inbox merges the peers of a socket, each labelled with a P. It is safe
// for concurrent use.
type Inbox[P any] struct {
	mu     sync.Mutex // guards all below, and the sources
	sieve  filter.Sieve
	manual bool

	// The present turn, as far as it is booked.
	run      []byte
	at       int // where the next frame starts
	stop     int
	head     int
	seq      int64 // of the last frame
	buf      *wire.Buffer
	from     *Source[P]
	filtered int64

	// The present deal.
	dealt   *Hand[P]
	booked  int    // of its claims
	counted uint32 // of its unwanted messages
	beyond  spot   // where its walk has ended

	cfg     Config[P]
	shared  Hand[P]
	hands   []*Hand[P]
	linked  map[*Source[P]]struct{}
	ready   []*Source[P]            // those with something queued, in turn
	leaving map[string][]*Source[P] // by endpoint: hung up and not yet drained, in that order
	starved []*Source[P]            // waiting for the total to fall
	added   int64
	open    int // sources from which more is expected
	queued  int
	pulse   int64 // grows, with at, whenever the program does something
	waiters int
	arrived await.Signal
	totals  Counts

	draining bool
	finished bool  // io.EOF follows the last message
	closed   error // what every receiver gets
	aborted  bool  // closing has not taken the messages that loops were at
}

// Counts say what has arrived.
type Counts struct{ Received, ReceivedBytes, Filtered, Gaps int64 }

// New returns an inbox with no sources and no patterns.
func New[P any](cfg Config[P]) *Inbox[P] {
	in := &Inbox[P]{
		cfg: cfg, sieve: filter.Sieve{Format: cfg.Format}, manual: cfg.ManualAck,
		linked: map[*Source[P]]struct{}{}, leaving: map[string][]*Source[P]{},
	}
	in.shared.in, in.shared.quota, in.hands = in, 1, []*Hand[P]{&in.shared}
	return in
}

// Edit runs f on the patterns, which apply to every message that is still to
// arrive, and may apply to any that is not yet handed out. But the queues of the
// given sources are sifted first, and Edit returns the last message that each has received.
func (in *Inbox[P]) Edit(f func(*filter.Set), sources ...*Source[P]) (received []int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.recall(); len(sources) > 0 {
		in.endTurn()
	}
	for _, s := range sources {
		s.siftQueue(true)
		s.answer()
		received = append(received, s.received)
	}
	f(&in.sieve.Set)
	return received
}

// FirstUnwanted returns the start of the first body that was filtered out.
func (in *Inbox[P]) FirstUnwanted() []byte {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.sieve.FirstUnwanted
}

// fill begins a turn, or returns the gap or the error that comes next. It
// releases the lock while it waits. Unless wait is set, it begins no turn where it
// would have to wait or to hand out a gap.
func (in *Inbox[P]) fill(ctx context.Context, wait bool) error {
	for in.closed == nil {
		in.recall()
		if err := ctx.Err(); err != nil || in.at < in.stop {
			return err
		}
		in.endTurn()
		if s := in.pick(); s != nil && (wait || s.queue[0].gap == nil) {
			return in.beginTurn(s)
		} else if s != nil { // it stays first in line
			s.listed, in.ready = true, slices.Insert(in.ready, 0, s)
		}
		if !wait {
			return nil
		}
		if in.finished && in.queued == 0 && in.open == 0 {
			// A program may exit at the end, so its last receipts go first.
			if in.allTold() {
				return io.EOF
			}
		} else if s := in.only(); s != nil && !s.reading && s.err == nil && len(s.queue) == 0 && !in.finished {
			s.readFor(ctx)
			continue
		}
		in.waiters++
		_ = in.arrived.Wait(ctx, &in.mu) // the loop looks at ctx
		in.waiters--
	}
	return in.closed
}

func (in *Inbox[P]) allTold() bool {
	all := true
	for s := range in.linked {
		if s.nudge != nil && s.taken() > s.told {
			s.nudge()
			all = false
		}
	}
	return all
}

func (in *Inbox[P]) only() *Source[P] {
	if len(in.linked) == 1 {
		for s := range in.linked {
			return s
		}
	}
	return nil
}

// pick chooses the source whose turn it is.
func (in *Inbox[P]) pick() *Source[P] {
	for i := 0; i < len(in.ready); i++ {
		if s := in.ready[i]; len(s.queue) == 0 || !s.paused && !s.mustYield() {
			if in.ready, s.listed = slices.Delete(in.ready, i, i+1), false; len(s.queue) > 0 {
				return s
			}
			i--
		}
	}
	return nil
}

func (in *Inbox[P]) beginTurn(s *Source[P]) error {
	next := s.queue[0]
	if next.gap != nil {
		s.breaks = max(s.breaks, next.breaks)
		in.pulse++
		s.pop()
		s.list()
		s.answer()
		return next.gap
	}
	in.from, in.run, in.head, in.buf = s, next.Data, next.Head, next.Buf
	in.stop, in.seq = min(turn, len(in.run)), next.seq
	return nil
}

func (in *Inbox[P]) endTurn() {
	s := in.from
	if s == nil {
		return
	}
	in.recall()
	s.counts.Filtered += in.filtered
	in.totals.Filtered += in.filtered
	in.pulse += int64(in.at)
	s.charge(-in.at)
	e := &s.queue[0]
	if e.Data, e.seq = in.run[in.at:], in.seq; in.at == len(in.run) {
		s.pop()
	}
	s.list()
	in.from, in.run, in.buf = nil, nil, nil
	in.at, in.stop, in.filtered = 0, 0, 0
	s.answer()
}

// Drain gives tracked links no more credit, and hands out nothing of theirs
// until their senders have answered with GiveBack, or End is called.
func (in *Inbox[P]) Drain() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.endTurn()
	in.shared.release()
	in.draining = true
	for s := range in.linked {
		s.drain()
	}
}

// Drain is that of the inbox, for one source.
func (s *Source[P]) Drain() {
	in := s.in
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.endTurn(); in.shared.from == s {
		in.shared.release()
	}
	s.drain()
}

func (s *Source[P]) drain() {
	if s.nudge != nil {
		s.paused, s.draining = s.open, true
		s.nudge()
	}
}

// Finish says that no more sources will come: receivers get io.EOF once the
// present ones have ended and are drained.
func (in *Inbox[P]) Finish() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.finished = true
	if s := in.only(); s != nil {
		s.disturb()
	}
	in.arrived.Broadcast()
}

// Close makes receivers fail with cause. What was handed out is taken, unless
// the close is an abort. Links are still read, and their frames thrown away, so
// that a peer that is sending doesn't block.
func (in *Inbox[P]) Close(cause error, abort bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed != nil {
		return
	}
	in.endTurn()
	for _, s := range in.ready {
		s.limit, s.listed = s.handedOut(), false
		for len(s.queue) > 0 {
			s.pop()
		}
	}
	in.closed, in.aborted, in.ready = cause, abort, nil
	clear(in.leaving)
	for s := range in.linked {
		s.disturb()
	}
	in.arrived.Broadcast()
}

// Totals covers every source, past and present.
func (in *Inbox[P]) Totals() Counts {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.catchUp()
	n := in.totals
	n.Filtered += in.filtered
	return n
}
