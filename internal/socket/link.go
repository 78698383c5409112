package socket

import (
	"cmp"
	"maps"
	"slices"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/plain"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// readAhead is how much of a link is read before a receiver asks for it.
const readAhead = 1 << 20

// A Link is one peer of a socket.
type Link struct {
	Peer     *transport.Peer
	Pipe     mangos.Pipe // nil unless mangos made the link
	endpoint string
	driver   plain.Link[*Link]
	number   int64
	done     chan struct{}
}

func directLink(stream wire.Stream, endpoint string) *Link {
	return &Link{Peer: &transport.Peer{Addr: endpoint}, endpoint: endpoint, driver: plain.Link[*Link]{Line: plain.Direct{Stream: stream}}}
}

// Attach adds a link that mangos didn't make, read ahead by so many bytes.
func (s *Socket) Attach(stream wire.Stream, endpoint string, ahead int) {
	s.addAddr(endpoint)
	s.attach(directLink(stream, endpoint), ahead)
}

// attach starts to serve a link, or closes it if the socket has no use for it.
// Either way l.done is closed in the end.
func (s *Socket) attach(l *Link, ahead int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.done = make(chan struct{})
	before := s.newest
	if s.newest = l.done; !s.isPair() || before == nil {
		s.start(l, ahead)
		return
	}
	select {
	case <-before:
		s.start(l, ahead)
	default:
		// inproc, or a second endpoint, lets a pair's next peer come early. It may
		// be sending already, so it waits for its turn.
		go func() {
			<-before
			s.mu.Lock()
			defer s.mu.Unlock()
			s.start(l, ahead)
		}()
	}
}

func (s *Socket) start(l *Link, ahead int) {
	if s.ctx.Err() != nil {
		go l.close() // mangos holds the pipe's lock during AddPipe
		return
	}
	if s.out != nil {
		l.driver.Join(s.out)
	}
	if s.in != nil {
		const crowd = 256
		for other := range s.links {
			if other.endpoint == l.endpoint {
				other.driver.Precede(len(s.links) > crowd)
			}
		}
		l.driver.Source = s.in.Attach(l.driver.Line, l, l.endpoint, ahead, func(cause error) error {
			return &transport.GapError{Peer: l.Peer, Cause: notEOF(cause)}
		})
	}
	if before, dialled := s.dialled[l.endpoint]; dialled {
		if s.dialled[l.endpoint] = true; before && l.Pipe != nil {
			s.reconnects++
		}
	}
	s.joined++
	l.number, s.links[l] = s.joined, struct{}{}
	s.changed.Broadcast()
	s.busy.Go(func() { s.serve(l) })
}

func (l *Link) close() {
	l.driver.Close(nil)
	if l.Pipe != nil {
		_ = l.Pipe.Close() // mangos dials again, and a listener gets the seat back
	}
	close(l.done)
}

// serve is the life of a link.
func (s *Socket) serve(l *Link) {
	defer l.close()
	s.report.connect(transport.Event{Kind: transport.Connected, Endpoint: l.endpoint, Peer: l.Peer}, l.Pipe != nil && l.Pipe.Dialer() != nil)
	cause := l.driver.Run()
	s.detach(l)
	s.report.disconnect(transport.Event{Kind: transport.Disconnected, Endpoint: l.endpoint, Peer: l.Peer, Err: cause}, s.in != nil)
}

func (s *Socket) detach(l *Link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.links, l)
	if !s.cfg.UntilClose || len(s.links) > 0 || slices.Contains(slices.Collect(maps.Values(s.dialled)), false) {
		return
	}
	s.cancel()
	if s.out != nil {
		s.out.Refuse(outbox.ErrPeerLeft)
		s.out.Abandon()
	}
	s.in.Finish()
}

func (s *Socket) sortedLinks() []*Link {
	return slices.SortedFunc(maps.Keys(s.links), func(a, b *Link) int { return cmp.Compare(a.number, b.number) })
}
