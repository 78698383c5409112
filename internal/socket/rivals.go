package socket

import (
	"fmt"

	"github.com/mangrove-sp/mangrove/internal/endpoint"
	"github.com/mangrove-sp/mangrove/internal/track"
)

// This file decides which session a tracked peer has, and whose place it may take.

// sessionOf returns the session that has to do with a tracked peer. A subscriber has one for
// each stream, by whichever way that comes. But it takes no stranger's word against a certificate.
func (s *Socket) sessionOf(k key, dialled bool) (found *Session) {
	if x := s.sessions[k]; !s.isSub() || x != nil && x.link != nil {
		return x
	}
	for other, x := range s.sessions {
		switch trusted := dialled || !x.isOther(k); {
		case other.stream != k.stream:
		case x.link != nil && (trusted || k.owner == ""):
			return x
		case trusted && (found == nil || x.since.After(found.since)):
			found = x
		}
	}
	return found
}

// isOther reports whether the session's Peer has a certificate that a link with this key lacks.
// Such a link goes on in a session of its own, so that no message is shown under the wrong Peer.
func (x *Session) isOther(k key) bool { return x.key.owner != "" && x.key.owner != k.owner }

// rival returns the session whose place a tracked peer with this name would take.
func (s *Socket) rival(k key, name string) *Session {
	if s.out == nil || name == "" && !s.isPair() {
		return nil
	}
	if last := s.last[s.lineageOf(nil, name)]; last != s.sessions[k] {
		return last
	}
	return nil
}

// predecessor returns the link that must end before a tracked peer's new one starts.
func (s *Socket) predecessor(k key, name string, dialled bool) *link {
	if session := s.sessions[k]; session != nil && session.link != nil && !dialled {
		return session.link
	}
	if rival := s.rival(k, name); rival != nil && rival.link != nil && rival.link.tracked != nil && rival.link.stream.HungUp() {
		return rival.link
	}
	return nil
}

// admits returns the session that a tracked peer resumes, if any, or why it can't have a link now.
// A dialler comes with the same token again only when it has given its last link up.
func (s *Socket) admits(k key, name string, dialled bool) (*Session, error) {
	x := s.sessionOf(k, dialled)
	switch {
	case s.over && (x == nil || x.link == nil && !x.awaited):
		return nil, errClosing
	case x != nil && x.link != nil && (dialled || x.key != k):
		return nil, track.ErrTwin
	}
	return x, s.yields(s.rival(k, name), k, name)
}

// yields returns why a rival keeps its place, if it does.
func (s *Socket) yields(rival *Session, k key, name string) error {
	switch {
	case rival == nil:
		return nil
	case s.isPair() && s.cfg.UntilClose:
		if rival.link == nil { // the one conversation is over
			s.conclude(rival, errSucceeded)
			s.review()
		}
		return endpoint.ErrHasPeer
	case rival.link == nil || rival.link.stream.HungUp():
		return nil
	case s.isPair():
		return endpoint.ErrHasPeer
	case rival.key.stream == k.stream:
		return track.ErrTwin
	}
	return track.Reason(fmt.Sprintf("a subscriber named %q is connected already", name))
}
