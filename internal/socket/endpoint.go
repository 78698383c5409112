package socket

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/endpoint"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/transport"
)

// The pause before dialling again grows from the first of these to the second.
const (
	minRedial = 20 * time.Millisecond
	maxRedial = 500 * time.Millisecond
)

// Open adds an endpoint that listens, or one that dials in the background.
func (s *Socket) Open(ctx context.Context, url string, listen bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if over := s.isOver(); s.Closing() { // in this order, since closing ends the stream too
		return ErrClosed
	} else if over {
		return fmt.Errorf("the stream has ended, so the socket takes no more endpoints: %w", outbox.ErrPeerLeft)
	}
	addr, err := address.Parse(url)
	if err != nil {
		return err
	}
	verb, name := "dial", addr.String()
	switch {
	case addr.Network == "mem" && s.isPair():
		err = errors.New("mem:// is for pub/sub; a pair in one process uses inproc://")
	case addr.Network == "mem":
		err = s.once(name, func() error { s.joinBroker(name); return nil })
	case listen:
		verb = "listen on"
		name, err = s.listen(url)
	default:
		err = s.once(addr.Key(), func() error {
			return s.mangos.DialOptions(endpoint.Scheme+url, map[string]any{
				mangos.OptionDialAsynch: true, mangos.OptionReconnectTime: minRedial, mangos.OptionMaxReconnectTime: maxRedial,
			})
		})
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, address.Redact(url), err)
	}
	s.addAddr(name)
	return nil
}

func (s *Socket) isOver() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.over
}

func (s *Socket) listen(url string) (string, error) {
	l, err := s.mangos.NewListener(endpoint.Scheme+url, nil)
	if err != nil {
		return "", err
	}
	if err := l.Listen(); err != nil {
		_ = l.Close()
		return "", err
	}
	return l.Address(), nil
}

// once dials an endpoint unless the socket does already, which would deliver
// every message twice.
func (s *Socket) once(endpoint string, dial func() error) error {
	s.mu.Lock()
	_, known := s.dialled[endpoint]
	if !known {
		s.dialled[endpoint] = false
	}
	s.mu.Unlock()
	if known {
		return errors.New("the socket has this endpoint already")
	}
	err := dial()
	if err != nil {
		s.mu.Lock()
		delete(s.dialled, endpoint)
		s.mu.Unlock()
	}
	return err
}

func (s *Socket) addAddr(url string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addrs = append(s.addrs, url)
}

// Addrs returns the endpoints' URLs, in the order of their opening.
func (s *Socket) Addrs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.addrs)
}

// Context implements endpoint.Owner.
func (s *Socket) Context() context.Context { return s.ctx }

// Enlist implements endpoint.Owner.
func (s *Socket) Enlist() (release func(), ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, false
	}
	s.busy.Add(1)
	return s.busy.Done, true
}

// Failed implements endpoint.Owner.
func (s *Socket) Failed(endpoint, addr string, dialled bool, cause error) {
	if s.isOver() {
		return
	}
	s.report.failure(transport.Event{Kind: transport.Failed, Endpoint: endpoint, Peer: &transport.Peer{Addr: addr}, Err: cause}, dialled)
}

// Settings implements endpoint.Owner.
func (s *Socket) Settings() endpoint.Settings {
	l := s.cfg.Link
	return endpoint.Settings{
		TLS: l.TLS, Origins: l.Origins, IPC: netconn.IPC{Mode: l.IPCMode}, MaxSize: l.MaxSize, MaxPeers: l.MaxPeers,
		OnePeer: s.isPair() && !s.cfg.Standby, Standby: s.cfg.Standby, Buffer: s.socketBuffer, PlainBuffer: l.SocketBuffer,
		Track: !l.PlainSP, Deaf: s.in == nil, Network: s.cfg.Network,
		HandshakeTimeout: l.HandshakeTimeout, StallTimeout: l.StallTimeout,
	}
}
