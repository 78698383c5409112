package socket

import (
	"cmp"
	"errors"

	"github.com/mangrove-sp/mangrove/internal/plain"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// An Attachment is the link of an engine.
type Attachment struct{ l *link }

// Attach adds an engine's stream as a plain link, read ahead by so many bytes. If the peer has a
// Stream, the frames have numbers, and another link may follow once this one is done.
func (s *Socket) Attach(stream wire.Stream, peer *transport.Peer, ahead int) Attachment {
	s.mu.Lock()
	if len(s.entries) == 0 {
		s.entries = append(s.entries, s.newEntry(peer.Addr, peer.Addr, false))
		s.newPort(s.entries[0], "", false)
	}
	p := s.entries[0].ports[""]
	s.mu.Unlock()
	l := plainLink(plain.Direct{Stream: stream}, peer, peer.Addr)
	l.ahead = ahead
	p.attach(l)
	return Attachment{l}
}

// Done is closed when the link has ended, and all that it has brought is queued.
func (a Attachment) Done() <-chan struct{} { return a.l.done }

// Taken returns the number up to which the program has taken all.
func (a Attachment) Taken() (taken int64) {
	if x := a.l.session; x != nil { // or else the socket was closing
		_, taken, _ = x.source.Position()
	}
	return taken
}

// Limit lowers MaxSize to an engine's, before anything is sent.
func (s *Socket) Limit(size int, reason string) {
	if size < s.cfg.MaxSize {
		s.cfg.MaxSize, s.limitedBy = size, reason
	}
}

// Widen sets the send buffer, and gives an engine large batches from it.
func (s *Socket) Widen(sendBuffer int) { s.out.Widen(sendBuffer) }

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
	if s.out != nil && e.Kind == transport.Connected {
		s.out.Obstruct(nil)
	} else if s.out != nil && errors.Is(e.Err, transport.ErrRefused) {
		s.out.Obstruct(e.Err)
	}
	switch {
	case e.Kind == transport.Connected:
		s.report.connect(e, true)
	case e.Kind == transport.Failed && e.Err != nil:
		s.report.failure(e, true)
	default:
		s.report.disconnect(e, s.in != nil && e.Peer.Stream == "")
	}
}
