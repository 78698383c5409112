package inbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

const (
	// totalAhead bounds what all links together have queued, unless one link
	// alone is allowed more.
	totalAhead = 16 << 20
	// entryCost is charged for each queued run or gap, however small.
	entryCost = 256
	// lease is how long the pump leaves a link to receivers that read it themselves.
	lease = 20 * time.Millisecond
)

// A Source is one link of an inbox. The inbox's lock guards it.
type Source[P any] struct {
	in       *Inbox[P]
	stream   wire.Source
	label    P
	endpoint string
	gap      func(cause error) error
	ahead    int   // bytes that may be queued
	number   int64 // in order of arrival
	bell     await.Bell

	queue   []entry
	queued  int
	counts  Counts
	err     error // what ended the stream
	reading bool  // the pump or a receiver is in Read
	leased  bool  // a receiver has read, or is about to
	parked  bool  // the pump waits for a receiver's Read to return
	full    bool  // the pump waits for room
	listed  bool  // in ready
	starved bool  // in starved
	leftAt  int64 // once in leaving: the number of the newest link at that time
	ended   bool
}

// An entry is a run or a gap.
type entry struct {
	wire.Run
	gap error
}

// Attach adds a link that may be read ahead by the given number of bytes. gap
// makes the error that receivers get for lost messages. The caller must call
// Pump and then End.
func (in *Inbox[P]) Attach(stream wire.Source, label P, endpoint string, ahead int, gap func(cause error) error) *Source[P] {
	in.mu.Lock()
	defer in.mu.Unlock()
	if s := in.only(); s != nil {
		s.disturb()
	}
	in.attached++
	s := &Source[P]{in: in, stream: stream, label: label, endpoint: endpoint, gap: gap, ahead: ahead, number: in.attached, bell: await.NewBell()}
	in.sources[s] = struct{}{}
	return s
}

// Pump reads ahead until the stream ends, and returns its error.
//
// A receiver that finds a lone link idle reads it itself, which saves a switch
// of goroutines and keeps the data in one core's cache. The pump then stands
// back for as long as receivers keep coming, and takes over when they don't,
// so that the end of the link is noticed.
func (s *Source[P]) Pump() error {
	in := s.in
	timer := time.NewTimer(lease)
	defer timer.Stop()
	in.mu.Lock()
	defer in.mu.Unlock()
	for s.err == nil || s.reading {
		switch {
		case s.leased:
			s.leased = false
			timer.Reset(lease)
			s.sleep(timer.C)
		case s.reading:
			s.parked = true
			s.sleep(nil)
		case !s.hasRoom():
			s.sleep(nil)
		default:
			s.read()
			s.leased = in.waiters > 0 && len(in.sources) == 1
		}
	}
	return s.err
}

func (s *Source[P]) sleep(timeout <-chan time.Time) {
	s.in.mu.Unlock()
	defer s.in.mu.Lock()
	select {
	case <-s.bell:
	case <-timeout:
	}
}

// disturb gives the link back to its pump.
func (s *Source[P]) disturb() {
	s.stream.Interrupt()
	s.leased = false
	s.bell.Ring()
}

// hasRoom reports whether the pump may read. If not, it arranges for the bell.
func (s *Source[P]) hasRoom() bool {
	in := s.in
	switch {
	case in.closed != nil, len(s.queue) == 0 && s.firstToLeave() == s: // others wait for this one
		return true
	case s.queued >= s.ahead:
		s.full = true
		return false
	case in.queued >= max(totalAhead, s.ahead):
		if !s.starved {
			s.starved, in.starved = true, append(in.starved, s)
		}
		return false
	}
	return true
}

// readFor reads on a receiver's goroutine, until ctx ends at the latest.
func (s *Source[P]) readFor(ctx context.Context) {
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, s.stream.Interrupt)()
	}
	s.read()
	s.leased = len(s.in.sources) == 1 && s.in.closed == nil
	if s.parked || s.err != nil {
		s.parked = false
		s.bell.Ring()
	}
}

func (s *Source[P]) read() {
	in := s.in
	s.reading = true
	in.mu.Unlock()
	run, err := s.stream.Read()
	in.mu.Lock()
	s.reading = false
	in.arrived.Broadcast()
	if err == nil {
		for _, n := range []*Counts{&s.counts, &in.totals} {
			n.Received += int64(run.Count)
			n.ReceivedBytes += int64(run.BodyBytes())
		}
		s.push(entry{Run: run})
	} else if miss, ok := errors.AsType[*wire.Miss](err); ok {
		s.pushGap(miss.Cause)
	} else if !errors.Is(err, wire.ErrInterrupted) {
		s.err = err
		s.leave()
	}
}

// End removes the link. Unless cause is nil, a gap follows its last message.
func (s *Source[P]) End(cause error) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	if cause != nil {
		s.pushGap(cause)
	}
	s.ended = true
	s.in.arrived.Broadcast()
	delete(s.in.sources, s)
	s.retire()
}

// Behind reports whether the link may have input that no receiver has seen.
func (s *Source[P]) Behind() bool {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	return len(s.queue) > 0 || !s.reading
}

// Precede puts all of the link's messages before those of its endpoint's later
// links. It is for a link whose end is near.
func (s *Source[P]) Precede() {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.leave()
}

func (s *Source[P]) leave() {
	if in := s.in; s.leftAt == 0 && !s.ended && in.closed == nil {
		s.leftAt, in.leaving[s.endpoint] = in.attached, append(in.leaving[s.endpoint], s)
		s.bell.Ring()
	}
}

func (s *Source[P]) firstToLeave() *Source[P] {
	if line := s.in.leaving[s.endpoint]; len(line) > 0 {
		return line[0]
	}
	return nil
}

// mustYield reports whether a link of the same endpoint had hung up before this
// one came, and is not yet drained. Its peer may be this one, come back, and
// then the order must hold.
func (s *Source[P]) mustYield() bool {
	first := s.firstToLeave()
	return first != nil && first.leftAt < s.number
}

// retire takes a link that has ended and is drained out of the line.
func (s *Source[P]) retire() {
	in := s.in
	if !s.ended || len(s.queue) > 0 {
		return
	}
	in.leaving[s.endpoint] = slices.DeleteFunc(in.leaving[s.endpoint], func(other *Source[P]) bool { return other == s })
	if next := s.firstToLeave(); next != nil {
		next.bell.Ring()
	}
	in.arrived.Broadcast()
}

func (s *Source[P]) pushGap(cause error) {
	if s.in.closed == nil {
		s.push(entry{gap: s.countGap(cause)})
	}
}

func (s *Source[P]) countGap(cause error) error {
	s.counts.Gaps++
	s.in.totals.Gaps++
	return s.gap(cause)
}

func (s *Source[P]) push(e entry) {
	if s.in.closed != nil {
		e.Buf.Release()
		return
	}
	s.queue = append(s.queue, e)
	s.charge(entryCost + len(e.Data))
	if s.in.from != s {
		s.list()
	}
}

func (s *Source[P]) pop() {
	e := s.queue[0]
	e.Buf.Release()
	s.charge(-entryCost - len(e.Data))
	if s.queue[0] = (entry{}); len(s.queue) == 1 {
		s.queue = s.queue[:0] // keeps the array, so that a quiet link allocates nothing
	} else {
		s.queue = s.queue[1:]
	}
	if len(s.queue) == 0 && s.leftAt != 0 {
		s.bell.Ring()
		s.retire()
	}
}

// list gives the link a place in line if it has something to deliver.
func (s *Source[P]) list() {
	if !s.listed && len(s.queue) > 0 {
		s.listed, s.in.ready = true, append(s.in.ready, s)
	}
}

// charge books a change in what is queued, and wakes a pump that now has room.
func (s *Source[P]) charge(bytes int) {
	in := s.in
	s.queued += bytes
	in.queued += bytes
	if s.full && s.queued < s.ahead {
		s.full = false
		s.bell.Ring()
	}
	for len(in.starved) > 0 && in.queued < max(totalAhead, in.starved[0].ahead) {
		next := in.starved[0]
		in.starved[0], in.starved, next.starved = nil, in.starved[1:], false
		next.bell.Ring()
	}
}

// Counts covers this link alone.
func (s *Source[P]) Counts() Counts {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	n := s.counts
	if s.in.from == s {
		n.Filtered += s.in.filtered
	}
	return n
}
