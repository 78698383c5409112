package socket

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"go.nanomsg.org/mangos/v3"
	mangosproto "go.nanomsg.org/mangos/v3/protocol"

	"github.com/mangrove-sp/mangrove/internal/endpoint"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/transport"
)

// A port listens on or dials one address of an entry, and is that endpoint's Owner. Each has a
// mangos socket of its own, because mangos never lets go of a dialler or a listener before it closes.
type port struct {
	*Socket
	entry  *entry
	ip     string        // in place of the URL's host, under DialAll
	mangos mangos.Socket // nil for mem:// and for an engine

	ctx    context.Context // ends when no more peers are wanted
	cancel context.CancelFunc
	busy   sync.WaitGroup // links and attempts; added to under mu while ctx lasts

	// The socket's lock guards the rest.
	linked   int
	tried    bool     // an attempt has ended, well or not
	had      bool     // it has reached a peer
	standby  bool     // its last attempt has reached one that has a link already
	twin     track.ID // that peer's stream
	late     bool     // a stream that it finds may have begun while the socket was receiving
	unlisted bool     // its address is no longer the name's
}

// newPort is called with the lock, while the entry's context lasts.
func (s *Socket) newPort(e *entry, ip string, viaMangos bool) *port {
	p := &port{Socket: s, entry: e, ip: ip}
	if p.ctx, p.cancel = context.WithCancel(e.ctx); viaMangos {
		p.mangos = mangosproto.MakeSocket(protocol{p})
		_ = p.mangos.SetOption(mangos.OptionMaxRecvSize, s.cfg.MaxSize) // it is in range
	}
	e.ports[ip] = p
	s.busy.Add(1)
	context.AfterFunc(p.ctx, func() {
		defer s.busy.Done()
		// mangos deadlocks if it closes a pipe that it is just adding.
		if p.busy.Wait(); p.mangos != nil {
			_ = p.mangos.Close() // its only error would be our protocol's
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		maps.DeleteFunc(s.last, func(l lineage, _ *Session) bool { return l.port == p })
	})
	return p
}

// The pause before dialling again grows from the first of these to the second.
const (
	minRedial = 20 * time.Millisecond
	maxRedial = 500 * time.Millisecond
)

func (p *port) dial(url string) error {
	return p.mangos.DialOptions(endpoint.Scheme+url, map[string]any{
		mangos.OptionDialAsynch: true, mangos.OptionReconnectTime: minRedial, mangos.OptionMaxReconnectTime: maxRedial,
	})
}

func (p *port) listen(url string) error {
	l, err := p.mangos.NewListener(endpoint.Scheme+url, nil)
	if err == nil {
		err = l.Listen()
	}
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.entry.listener, p.entry.url = l, l.Address()
	}
	return err
}

// standBy notes that the port leads to a stream with which another has a link, or is about to.
func (p *port) standBy(stream track.ID) {
	p.twin = stream
	for _, x := range p.sessions {
		if x.key.stream == stream {
			p.standFor(x)
		}
	}
}

func (p *port) standFor(x *Session) {
	maps.DeleteFunc(x.twins, func(other *port, _ time.Time) bool { return other.ctx.Err() != nil })
	if x.twins == nil {
		x.twins = map[*port]time.Time{}
	}
	x.twins[p], p.had, p.late, p.entry.reached = time.Now(), true, !p.entry.listens, true
}

// Context implements endpoint.Owner.
func (p *port) Context() context.Context { return p.ctx }

// Enlist implements endpoint.Owner.
func (p *port) Enlist() (release func(), ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil, false
	}
	p.busy.Add(1)
	return p.busy.Done, true
}

// Failed implements endpoint.Owner. A second way to a peer is no failure.
func (p *port) Failed(url, addr string, dialled bool, cause error) {
	p.mu.Lock()
	twin := errors.Is(cause, track.ErrTwin)
	switch p.tried, p.standby = true, twin && dialled; {
	case p.standby:
		p.report.recovered(url)
	case !twin:
		p.entry.err = notEOF(cause)
	}
	p.review()
	// On plain inproc mangos dials again before we have seen the link's end, which may be the stream's.
	early := !p.entry.listens && p.linked > 0
	quiet := twin || early || p.over || p.ctx.Err() != nil
	if p.mu.Unlock(); !quiet {
		p.report.failure(transport.Event{Kind: transport.Failed, Endpoint: url, Peer: &transport.Peer{Addr: addr}, Err: cause}, dialled)
	}
}

// Settings implements endpoint.Owner.
func (p *port) Settings() endpoint.Settings {
	l := p.cfg.Link
	return endpoint.Settings{
		TLS: l.TLS, Origins: l.Origins, IPC: netconn.IPC{Mode: l.IPCMode}, MaxSize: l.MaxSize, MaxPeers: l.MaxPeers,
		OnePeer: p.isPair() && !p.cfg.Standby, Standby: p.cfg.Standby, Buffer: p.socketBuffer, PlainBuffer: l.SocketBuffer,
		Track: !l.PlainSP, Deaf: p.in == nil, Network: p.cfg.Network, IP: p.ip,
		HandshakeTimeout: l.HandshakeTimeout, StallTimeout: l.StallTimeout,
	}
}
