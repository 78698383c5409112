package socket

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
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

// Expect implements endpoint.Owner. Only a plain producer counts its jobs as done once they have left.
func (s *Socket) Expect(peer *endpoint.Peer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.greetsNoMore {
		return errClosing
	} else if s.cfg.Protocol == Pull {
		s.greeted[(*transport.Peer)(peer)] = struct{}{}
	}
	return nil
}

// Disappoint implements endpoint.Owner.
func (s *Socket) Disappoint(peer *endpoint.Peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopExpecting((*transport.Peer)(peer))
}

func (s *Socket) stopExpecting(peer *transport.Peer) {
	if _, ok := s.greeted[peer]; ok {
		delete(s.greeted, peer)
		s.changed.Broadcast()
	}
}

// Introduce implements endpoint.Owner.
func (p *port) Introduce(stream wire.Stream, peer *endpoint.Peer, limit int, seat func(track.Hello) error) (a track.Agreement, err error) {
	s := p.Socket
	ours := track.Hello{Stream: s.id, Name: s.cfg.Name, Patience: s.cfg.StallTimeout, MaxSize: limit, Retains: s.cfg.Retain > 0}
	if s.store != nil {
		ours.Lives = s.store.Show()
	}
	vet := func(theirs track.Hello) (key, error) {
		peer.Name, peer.Stream = theirs.Name, theirs.Stream.String()
		return keyOf((*transport.Peer)(peer), theirs), s.Vet(peer)
	}
	if seat == nil {
		a, err = track.Call(stream, ours, func(theirs track.Hello) (token track.ID, join track.Join, err error) {
			k, err := vet(theirs)
			if err == nil {
				k.token = s.tokenFor(k.stream)
				join, err = p.claim(k, theirs, stream)
			}
			return k.token, join, err
		})
	} else {
		a, err = track.Answer(stream, ours, func(theirs track.Hello) error {
			k, err := vet(theirs)
			if err == nil {
				s.mu.Lock()
				_, err = s.admits(k, theirs.Name, false)
				s.mu.Unlock()
			}
			if err != nil {
				return err
			}
			return seat(theirs)
		})
	}
	if errors.Is(err, track.ErrTwin) {
		s.mu.Lock()
		p.standBy(a.Stream)
		s.mu.Unlock()
	} else if err == nil && s.store != nil && !a.Known && a.Start.Kind != outbox.Now {
		_ = s.front.Flush(s.ctx) // so that all which was published counts; closing has done that already
		a.Start, err = s.out.Resolve(a.Start)
	}
	return a, err
}

// tokenFor returns the secret by which all of the socket's diallers resume with one peer.
// It differs from peer to peer, and lasts as long as the socket's stream.
func (s *Socket) tokenFor(stream track.ID) track.ID {
	sum := sha256.Sum256(slices.Concat(s.secret, stream[:]))
	return track.ID(sum[:])
}

// claim admits a dialler, and keeps the others from its peer, so that the position which
// it returns stands still until the link starts.
func (p *port) claim(k key, theirs track.Hello, stream wire.Stream) (track.Join, error) {
	s := p.Socket
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.claims, func(_ track.ID, other wire.Stream) bool { return other.HungUp() })
	x, err := s.admits(k, theirs.Name, true)
	if err == nil && s.claims[k.stream] != nil {
		err, p.twin = track.ErrTwin, k.stream
	}
	if err != nil {
		return track.Join{}, err
	}
	if s.claims[k.stream] = stream; x == nil || x.source == nil {
		return track.Join{Start: s.cfg.Start}, nil
	} else if fresh, forked := x.account.Forked(theirs.Lives); forked {
		return fresh.Join(0, 0, 0), nil
	}
	return x.account.Join(x.source.Position()), nil
}
