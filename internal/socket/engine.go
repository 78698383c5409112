package socket

import (
	"cmp"

	"github.com/mangrove-sp/mangrove/internal/plain"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// Attach adds an engine's stream as a plain link, read ahead by so many bytes.
func (s *Socket) Attach(stream wire.Stream, endpoint string, ahead int) {
	s.mu.Lock()
	e := s.newEntry(endpoint, endpoint, false)
	s.entries = append(s.entries, e)
	p := s.newPort(e, "", false)
	s.mu.Unlock()
	l := plainLink(plain.Direct{Stream: stream}, &transport.Peer{Addr: endpoint}, endpoint)
	l.ahead = ahead
	p.attach(l)
}

// ReportEngine reports an event from beneath an attached link, which outlasts
// its engine's connections. An event without a peer is about the link's own.
func (s *Socket) ReportEngine(endpoint string, e transport.Event) {
	e.Endpoint = cmp.Or(e.Endpoint, endpoint)
	s.mu.Lock()
	for _, entry := range s.entries {
		entry.err, entry.down = cmp.Or(notEOF(e.Err), entry.err), entry.down && e.Kind != transport.Connected || e.Kind == transport.Disconnected && e.Peer == nil
	}
	if e.Peer == nil {
		e.Peer = &transport.Peer{Addr: endpoint}
		for l := range s.links { // a socket with an engine has no other
			e.Peer = l.peer
		}
		if e.Kind == transport.Connected {
			s.reconnects++
		}
	}
	s.mu.Unlock()
	switch {
	case e.Kind == transport.Connected:
		s.report.connect(e, true)
	case e.Kind == transport.Failed && e.Err != nil:
		s.report.failure(e, true)
	default:
		s.report.disconnect(e, s.in != nil)
	}
}
