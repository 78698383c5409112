package socket

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/plain"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// readAhead is how much of a plain link is read before a receiver asks for it.
const readAhead = 1 << 20

// A link is one connection to a peer. It has one of the two drivers.
type link struct {
	peer     *transport.Peer
	pipe     mangos.Pipe // nil unless mangos made the link
	endpoint string
	port     *port
	stream   interface {
		wire.Source
		Close(cause error)
	}
	plain   *plain.Link[*Session]
	tracked *track.Link[*Session]
	kernel  *netconn.Conn // a tracked link's, if it has one
	direct  bool          // its stream is memory, so a write takes no system call
	ahead   int
	permit  *filter.Sieve // nil if the peer may see all
	moved   bool          // it was ended so that its peer resumes through another endpoint

	session *Session
	place   *outbox.Place
	number  int64
	done    chan struct{}
}

func plainLink(line plain.Line, peer *transport.Peer, endpoint string) *link {
	return &link{peer: peer, endpoint: endpoint, stream: line, plain: &plain.Link[*Session]{Line: line}, ahead: readAhead, done: make(chan struct{})}
}

func (s *Socket) trackedLink(stream wire.Stream, a track.Agreement, peer *transport.Peer, endpoint string, limit int) *link {
	t := &track.Link[*Session]{Stream: stream, Agreement: a, Bell: await.NewBell(), Patience: s.cfg.StallTimeout, MaxSize: limit}
	return &link{peer: peer, endpoint: endpoint, stream: t, tracked: t, ahead: readAhead, done: make(chan struct{})}
}

func (l *link) dialer() mangos.Dialer {
	if l.pipe == nil {
		return nil
	}
	return l.pipe.Dialer()
}

var errReplaced = errors.New("the peer has made a new link")

// attach starts to serve a link, or closes it if the socket has no use for it.
// Either way l.done is closed in the end.
func (p *port) attach(l *link) {
	s := p.Socket
	l.port = p
	if err := s.permit(l); err != nil {
		go l.refuse(err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var turn chan struct{}
	if s.isPair() {
		// inproc, or a second endpoint, lets a pair's next peer come early. It may
		// be sending already, so it waits for its turn.
		turn, s.newest = s.newest, l.done
	}
	s.startAfter(l, turn)
}

// startAfter waits for turn, and for the end of a link that l replaces.
func (s *Socket) startAfter(l *link, turn chan struct{}) {
	if l.tracked != nil {
		if old := s.predecessor(keyOf(l.peer, l.tracked.Hello), l.peer.Name, l.tracked.Dialled); old != nil {
			go old.stream.Close(errReplaced)
			turn = old.done
		}
	}
	select {
	case <-turn:
	default:
		if turn != nil {
			go func() {
				<-turn
				s.mu.Lock()
				defer s.mu.Unlock()
				s.startAfter(l, nil)
			}()
			return
		}
	}
	if err := s.start(l); err != nil {
		go l.refuse(err) // mangos holds the pipe's lock during AddPipe
	}
}

func (l *link) refuse(cause error) {
	t, closing := l.tracked, errors.Is(cause, errClosing)
	switch {
	case t == nil:
	case t.Dialled && (closing || errors.Is(cause, track.ErrTwin)):
		track.Withdraw(t.Stream)
	default:
		track.Refuse(t.Stream, cause)
	}
	if !closing {
		l.port.Failed(l.endpoint, l.peer.Addr, l.dialer() != nil, cause)
	}
	l.close()
}

func (s *Socket) start(l *link) error {
	p := l.port
	s.stopExpecting(l.peer)
	if t := l.tracked; t != nil && t.Dialled {
		if other := s.claims[t.Hello.Stream]; other != nil && other != t.Stream { // it had hung up, so another dialler was let through
			return track.ErrTwin
		}
		delete(s.claims, t.Hello.Stream)
	}
	if p.ctx.Err() != nil {
		return errClosing
	}
	if err := s.join(l); err != nil {
		return err
	}
	if p.had && !p.entry.listens && l.pipe != nil {
		s.reconnects++
	}
	p.tried, p.had, p.standby, p.entry.reached = true, true, false, true
	for _, e := range s.entries {
		for _, other := range e.ports {
			if l.tracked != nil && other != p && !e.listens && other.twin == l.tracked.Hello.Stream {
				other.standFor(l.session)
			}
		}
	}
	p.linked++
	s.joined++
	l.number, s.links[l] = s.joined, struct{}{}
	s.trimKept()
	s.changed.Broadcast()
	p.busy.Go(func() { s.serve(l) })
	return nil
}

func (l *link) close() {
	l.stream.Close(nil)
	if l.pipe != nil {
		_ = l.pipe.Close() // mangos dials again, and a listener gets the seat back
	}
	close(l.done)
}

// serve is the life of a link.
func (s *Socket) serve(l *link) {
	defer l.close()
	s.report.connect(transport.Event{Kind: transport.Connected, Endpoint: l.endpoint, Peer: l.peer}, l.dialer() != nil)
	var cause error
	if l.tracked != nil {
		cause = l.tracked.Run()
	} else {
		cause = l.plain.Run()
	}
	cause = s.detach(l, cause)
	s.report.disconnect(transport.Event{Kind: transport.Disconnected, Endpoint: l.endpoint, Peer: l.peer, Err: cause}, s.in != nil && l.plain != nil)
}

// detach returns the cause, or nil if it is no trouble.
func (s *Socket) detach(l *link, cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.links, l)
	s.part(l, cause)
	s.trimKept()
	l.port.linked--
	s.review()
	if cause == nil || errors.Is(cause, track.ErrBye) || errors.Is(cause, track.ErrLeft) {
		return nil
	}
	l.port.entry.err = notEOF(cause)
	return cause
}

// review ends the stream under UntilClose once no more is expected, and then
// stops dialling and listening once no peer can need to come back.
func (s *Socket) review() {
	if s.cfg.UntilClose && !s.over && s.expected == 0 && s.joined > 0 && !slices.ContainsFunc(s.entries, (*entry).unreached) {
		s.over = true
		if s.out != nil {
			for _, session := range s.sessions {
				session.giveUp()
			}
			s.out.Refuse(outbox.ErrPeerLeft)
			s.out.Abandon()
		}
		s.in.Finish()
	}
	// A closing subscriber stops here too, or it might dial again after its goodbye.
	if s.over && (!s.closing || s.isSub()) && len(s.links) == 0 && s.awaited == 0 {
		s.cancel()
	}
	s.changed.Broadcast()
}

func (s *Socket) sortedLinks() []*link {
	return slices.SortedFunc(maps.Keys(s.links), func(a, b *link) int { return cmp.Compare(a.number, b.number) })
}
