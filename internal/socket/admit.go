package socket

import (
	"fmt"
	"sync"

	"github.com/mangrove-sp/mangrove/internal/endpoint"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// local has the track.ID of each open socket of this process.
var local sync.Map

// A key is what a tracked peer must show to resume.
type key struct {
	token, stream track.ID
	owner         string // whom its certificate names, which a renewal doesn't change
}

func keyOf(peer *transport.Peer, h track.Hello) key {
	k := key{token: h.Token, stream: h.Stream}
	if c := peer.Cert; c != nil {
		k.owner = fmt.Sprintf("%q %q %q %q %q", c.RawSubject, c.DNSNames, c.EmailAddresses, c.IPAddresses, c.URIs)
	}
	return k
}

const errClosing = track.Reason("the socket is closing")

// Vet implements endpoint.Owner.
func (s *Socket) Vet(peer *endpoint.Peer) error {
	if s.cfg.Accept != nil {
		if err := s.cfg.Accept((*transport.Peer)(peer)); err != nil {
			return fmt.Errorf("the peer was refused: %w", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over && peer.Stream == "" {
		return errClosing
	}
	return nil
}

// Introduce implements endpoint.Owner.
func (s *Socket) Introduce(stream wire.Stream, peer *endpoint.Peer, limit int, token track.ID, seat func(track.Hello) error) (a track.Agreement, err error) {
	ours := track.Hello{Stream: s.id, Token: token, Name: s.cfg.Name, Patience: s.cfg.StallTimeout, MaxSize: limit}
	if s.store != nil {
		ours.Lives = s.store.Show()
	}
	admit := func(theirs track.Hello) (join track.Join, err error) {
		peer.Name, peer.Stream = theirs.Name, theirs.Stream.String()
		if err := s.Vet(peer); err != nil {
			return join, err
		}
		k := keyOf((*transport.Peer)(peer), theirs)
		s.mu.Lock()
		defer s.mu.Unlock()
		// A dialler's last link has ended, so its position stands still.
		if x := s.sessions[k]; seat != nil || x == nil || x.source == nil || x.link != nil {
			join.Start = s.cfg.Start
		} else if fresh, forked := x.account.Forked(theirs.Lives); forked {
			join = fresh.Join()
		} else {
			join = track.JoinOf(&x.account, x.source)
		}
		return join, s.admits(k, theirs.Name)
	}
	if seat == nil {
		a, err = track.Call(stream, ours, admit)
	} else {
		a, err = track.Answer(stream, ours, func(theirs track.Hello) error {
			if _, err := admit(theirs); err != nil {
				return err
			}
			return seat(theirs)
		})
	}
	if err == nil && s.store != nil && !a.Known && a.Start.Kind != outbox.Now {
		_ = s.front.Flush(s.ctx) // so that all which was published counts; closing has done that already
		a.Start, err = s.out.Resolve(a.Start)
	}
	return a, err
}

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
func (s *Socket) predecessor(k key, name string) *link {
	if session := s.sessions[k]; session != nil && session.link != nil {
		return session.link
	}
	if rival := s.rival(k, name); rival != nil && rival.link != nil && rival.link.tracked != nil && rival.link.stream.HungUp() {
		return rival.link
	}
	return nil
}

// admits returns why a tracked peer can't have a link now.
func (s *Socket) admits(k key, name string) error {
	rival := s.rival(k, name)
	switch session := s.sessions[k]; {
	case s.over && (session == nil || session.link == nil && !session.awaited):
		return errClosing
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
	}
	return track.Reason(fmt.Sprintf("a subscriber named %q is connected already", name))
}
