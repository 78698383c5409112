package endpoint

import (
	"fmt"

	"github.com/mangrove-sp/mangrove/internal/track"
)

// A seat is one connection's claim to be a peer of a listener.
type seat struct {
	l      *listener
	limit  int
	plenty bool // there is a seat for every connection that is shaking hands, so a stock socket greets first, as it would on mangos's transports
	sitter *sitter

	before <-chan struct{} // is closed once all earlier plain connections have been passed on
	passed chan struct{}   // and the same for this one, unless it is nil
}

// A sitter is a plain connection, or a tracked peer. That keeps its seat for a
// new link while its old one is not yet known to be dead.
type sitter struct {
	plain         *seat
	token, stream track.ID
}

// take goes just before the greeting of a plain connection, and gives it a place in a line.
// Once greeted, a sender can finish and come again, and only the order of the two links
// keeps its messages in order.
func (s *seat) take() error {
	if err := s.takeFor(sitter{plain: s}); err != nil {
		return err
	}
	s.l.mu.Lock()
	defer s.l.mu.Unlock()
	s.passed = make(chan struct{})
	s.before, s.l.lastInLine = s.l.lastInLine, s.passed
	return nil
}

// inTurn calls f after those before it in the line, if it has a place there.
func (s *seat) inTurn(f func()) {
	if s.before != nil {
		<-s.before
	}
	if f(); s.passed != nil {
		close(s.passed)
	}
}

func (s *seat) takeTracked(h track.Hello) error {
	return s.takeFor(sitter{token: h.Token, stream: h.Stream})
}

func (s *seat) takeFor(who sitter) error {
	s.l.mu.Lock()
	defer s.l.mu.Unlock()
	switch {
	case len(s.l.peers) < s.limit && s.l.peers[who] == 0 || s.l.peers[who] == 1:
		s.l.peers[who]++
		s.sitter = &who
		return nil
	case s.limit == 1:
		return ErrHasPeer
	}
	return track.Reason(fmt.Sprintf("the listener has its limit of %d peers", s.limit))
}

// ErrHasPeer is why a pair turns a second peer away.
const ErrHasPeer = track.Reason("the socket already has a peer")

func (s *seat) leave() {
	s.l.mu.Lock()
	defer s.l.mu.Unlock()
	if s.sitter != nil {
		if s.l.peers[*s.sitter]--; s.l.peers[*s.sitter] == 0 {
			delete(s.l.peers, *s.sitter)
		}
	}
}
