package inbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

const (
	// totalAhead bounds what all links together have queued, unless one link
	// alone is allowed more.
	totalAhead = 16 << 20
	// maxEntries is far more than an honest tracked peer can bring about.
	maxEntries = 1 << 16
	// lease is how long the pump leaves a link to receivers that read it themselves.
	lease = 20 * time.Millisecond
)

// A pump is the state of reading a source's link.
type pump struct {
	stream  wire.Source // nil between links
	bell    await.Bell
	err     error // what ended the stream
	reading bool  // the pump or a receiver is in Read
	leased  bool  // a receiver has read, or is about to
	parked  bool  // the pump waits for a receiver's Read to return
	full    bool  // the pump waits for room
	starved bool  // in starved
	hurried bool  // the link has been closed
}

// Connect gives the source a link, which Pump then reads.
func (s *Source[P]) Connect(stream wire.Source) {
	in := s.in
	in.mu.Lock()
	defer in.mu.Unlock()
	if other := in.only(); other != nil {
		other.disturb()
	}
	s.stream, s.err, in.linked[s] = stream, nil, struct{}{}
	if s.open {
		s.quitLine()
	}
}

// Pump reads ahead until the link ends, and returns its error.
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
		case s.leased && s.err == nil:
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
			s.leased = in.waiters > 0 && len(in.linked) == 1 && !in.finished
		}
	}
	delete(in.linked, s)
	s.stream, s.leased, s.nudge, s.paused, s.hurried = nil, false, nil, false, false
	s.retire()
	in.arrived.Broadcast()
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

// Attend makes sure that somebody reads the link now, since an answer is due.
func (s *Source[P]) Attend() {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	if !s.reading {
		s.leased = false
		s.bell.Ring()
	}
}

// disturb gives the link back to its pump.
func (s *Source[P]) disturb() {
	s.stream.Interrupt()
	s.leased = false
	s.bell.Ring()
}

// fail ends the present link, if there is one.
func (s *Source[P]) fail(cause error) {
	if s.stream != nil && s.err == nil {
		s.err = cause
		s.leave()
		s.disturb()
	}
}

// fits reports whether the source is within its own bound. Credit bounds the
// bytes of a tracked link, which is read on so that its peer is heard.
func (s *Source[P]) fits() bool {
	return s.nudge == nil && s.queued < s.ahead || s.nudge != nil && len(s.queue) < maxEntries
}

// crowdedOut reports whether the inbox as a whole is too full to read the link.
// Credit can't be taken back, so a crowd of tracked links may have too much.
func (s *Source[P]) crowdedOut() bool {
	if s.nudge != nil {
		return s.in.queued-s.queued >= 2*totalAhead
	}
	return s.in.queued >= max(totalAhead, s.ahead)
}

// hasRoom reports whether the pump may read. If not, it arranges for the bell.
func (s *Source[P]) hasRoom() bool {
	switch {
	case s.in.closed != nil, s.hurried, len(s.queue) == 0 && s.firstToLeave() == s: // others wait for this one
		return true
	case !s.fits():
		s.full = true
		return false
	case s.crowdedOut():
		if !s.starved {
			s.starved, s.in.starved = true, append(s.in.starved, s)
		}
		return false
	}
	return true
}

// Hurry makes the pump read a link that has been closed, room or no room.
func (s *Source[P]) Hurry() {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.hurried, s.leased = s.stream != nil, false
	s.bell.Ring()
}

// readFor reads on a receiver's goroutine, until ctx ends at the latest.
func (s *Source[P]) readFor(ctx context.Context) {
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, s.stream.Interrupt)()
	}
	s.read()
	s.leased = len(s.in.linked) == 1 && s.in.closed == nil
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
	if err == nil && run.Head == wire.NumberedHead {
		s.arrive(entry{Run: run, last: run.Last()})
	} else if err == nil {
		s.arrive(entry{Run: run, last: s.received + s.step*int64(run.Count)})
	} else if miss, ok := errors.AsType[*wire.Miss](err); ok {
		s.push(entry{gap: in.cfg.Gap(s.label, miss.Cause), seq: s.received})
	} else if !errors.Is(err, wire.ErrInterrupted) {
		s.err = cmp.Or(s.err, err)
		s.leave()
	}
}
