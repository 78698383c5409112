package socket

import (
	"cmp"

	"github.com/mangrove-sp/mangrove/transport"
)

// ReportEngine reports an event from beneath an attached link, which outlasts
// its engine's connections. An event without a peer is about the link's own.
func (s *Socket) ReportEngine(endpoint string, e transport.Event) {
	e.Endpoint = cmp.Or(e.Endpoint, endpoint)
	s.mu.Lock()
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
