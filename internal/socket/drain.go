package socket

import (
	"errors"
	"math"
	"time"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/track"
)

var errUnanswered = errors.New("the sender has not ended its stream, and did not answer while this end drained")

// Drain lets nothing new in, gives back what a sender will offer again, and
// ends the stream after the rest.
func (s *Socket) Drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining || s.closing {
		return
	}
	s.draining, s.over = true, true
	s.in.Drain()
	for _, x := range s.sessions {
		s.awaitAnswer(x, time.Now().Add(s.cfg.StallTimeout))
	}
	for _, x := range s.last {
		if x.handedOver {
			s.conclude(x, nil)
		}
	}
	for l := range s.links {
		if l.plain == nil {
			continue
		}
		if s.sequel = track.Forfeited; s.isPair() {
			l.session.source.GiveBack(math.MaxInt64)
			continue
		} else if l.peer.Stream != "" && s.cfg.Name != "" { // a durable engine keeps its place
			s.sequel = track.Continued
			l.session.source.GiveBack(0)
		}
		go l.stream.Close(nil)
	}
	s.in.Finish()
	s.review()
}

// awaitAnswer gives a tracked sender a moment to come back, and to say what it
// will offer again. One that doesn't may have been killed. The answer can be
// behind much data, so the wait goes on while that arrives.
func (s *Socket) awaitAnswer(x *Session, until time.Time) {
	heard := func() int64 {
		if x.link == nil || x.link.kernel == nil {
			return 0
		}
		return x.link.kernel.Heard()
	}
	wait, before := outbox.Grace(s.cfg.StallTimeout), heard()
	if x.link == nil {
		wait -= time.Since(x.since)
	}
	time.AfterFunc(wait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case !x.expected || x.complete || s.closing:
		case heard() != before && time.Now().Before(until):
			s.awaitAnswer(x, until)
		default:
			cause := errUnanswered
			if x.account.Stored() && s.cfg.Name != "" { // its place is on disk
				cause, s.sequel = nil, max(s.sequel, track.Continued)
			}
			s.conclude(x, cause)
			x.source.GiveBack(math.MaxInt64) // nothing may follow the end
			s.review()
		}
	})
}

// stopped hears a tracked sender's answer to Drain. Giving back can end the stream, so
// it happens under the lock, and nobody can then ask for the sequel before it is known.
func (s *Socket) stopped(x *Session, seq int64, sequel track.Sequel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	x.source.GiveBack(seq)
	s.noteEnd(x, sequel)
}

// ended hears that a tracked sender has no more for this socket.
func (s *Socket) ended(x *Session, sequel track.Sequel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noteEnd(x, sequel)
}

func (s *Socket) noteEnd(x *Session, sequel track.Sequel) {
	if s.draining {
		sequel = max(sequel, s.sequel)
	}
	switch s.sequel = sequel; {
	case sequel == track.Continued && s.cfg.UntilClose && !s.draining && !x.entry.removed:
		x.handedOver = true
	case s.isPair(): // its peer may still be receiving
		x.complete = true
	default:
		x.complete = true
		s.conclude(x, nil)
		s.review()
	}
}

// Sequel says, once Drain has ended the stream, what becomes of the rest of it.
func (s *Socket) Sequel() track.Sequel {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sequel
}
