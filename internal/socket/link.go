package socket

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// readAhead is how much of a link is read before a receiver asks for it.
const readAhead = 1 << 20

// A link is one peer of a socket.
type link struct {
	peer     *transport.Peer
	endpoint string
	stream   wire.Stream
	pipe     mangos.Pipe // nil unless mangos made the link
	number   int64
	cursor   *outbox.Cursor
	source   *inbox.Source[*link]
	done     chan struct{}
}

// Attach adds a link that mangos didn't make, read ahead by so many bytes.
func (s *Socket) Attach(stream wire.Stream, endpoint string, ahead int) {
	s.addAddr(endpoint)
	s.attach(&link{stream: stream, endpoint: endpoint, peer: &transport.Peer{Addr: endpoint}}, ahead)
}

// attach starts to serve a link, or closes it if the socket has no use for it.
// Either way l.done is closed in the end.
func (s *Socket) attach(l *link, ahead int) {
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

func (s *Socket) start(l *link, ahead int) {
	if s.ctx.Err() != nil {
		go l.close() // mangos holds the pipe's lock during AddPipe
		return
	}
	if s.out != nil {
		l.cursor = s.out.Attach(l.stream)
	}
	if s.in != nil {
		l.source = s.in.Attach(l.stream, l, l.endpoint, ahead, func(cause error) error {
			return &transport.GapError{Peer: l.peer, Cause: cause}
		})
	}
	if before, dialled := s.dialled[l.endpoint]; dialled {
		if s.dialled[l.endpoint] = true; before && l.pipe != nil {
			s.reconnects++
		}
	}
	s.joined++
	l.number, s.links[l] = s.joined, struct{}{}
	s.changed.Broadcast()
	s.holds.Go(func() { s.serve(l) })
}

func (l *link) close() {
	_ = l.stream.Close()
	if l.pipe != nil {
		_ = l.pipe.Close() // mangos dials again, and a listener gets the seat back
	}
	close(l.done)
}

// serve is the life of a link. It reads, and another goroutine writes.
func (s *Socket) serve(l *link) {
	defer l.close()
	cutOff := make(chan error, 1)
	if l.cursor != nil {
		go func() { cutOff <- l.cursor.Run() }()
	}
	s.report.connect(transport.Event{Kind: transport.Connected, Endpoint: l.endpoint, Peer: l.peer}, l.pipe != nil && l.pipe.Dialer() != nil)

	cause := l.read()
	if broken := l.stream.Close(); errors.Is(cause, io.EOF) {
		cause = broken
	}
	if l.cursor != nil {
		l.cursor.Stop(cause)
		cause = cmp.Or(<-cutOff, cause)
	}
	if l.source != nil {
		l.source.End(cause)
	}
	s.detach(l)
	s.report.disconnect(transport.Event{Kind: transport.Disconnected, Endpoint: l.endpoint, Peer: l.peer, Err: cause}, l.source != nil)
}

// read returns when the link has ended.
func (l *link) read() error {
	if l.source != nil {
		return l.source.Pump()
	}
	_, err := l.stream.Read()
	return cmp.Or(err, wire.ErrTalked)
}

// errPeerLeft is what a pair's Send returns once UntilClose has ended it.
var errPeerLeft = errors.New("the peer has left")

func (s *Socket) detach(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.links, l)
	if !s.cfg.UntilClose || len(s.links) > 0 || slices.Contains(slices.Collect(maps.Values(s.dialled)), false) {
		return
	}
	s.cancel()
	if s.out != nil {
		s.out.Refuse(errPeerLeft)
		s.out.Abandon()
	}
	s.in.Finish()
}

func (s *Socket) sortedLinks() []*link {
	return slices.SortedFunc(maps.Keys(s.links), func(a, b *link) int { return cmp.Compare(a.number, b.number) })
}
