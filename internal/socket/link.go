package socket

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/await"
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
	key      string // of the endpoint, if that differs from what is shown of it
	stream   interface {
		wire.Source
		Close(cause error)
	}
	plain   *plain.Link[*Session]
	tracked *track.Link[*Session]
	kernel  *netconn.Conn // a tracked link's, if it has one
	direct  bool          // its stream is memory, so a write takes no system call
	ahead   int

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

// Attach adds a plain link that mangos didn't make, read ahead by so many bytes.
func (s *Socket) Attach(stream wire.Stream, endpoint string, ahead int) {
	s.addAddr(endpoint)
	l := plainLink(plain.Direct{Stream: stream}, &transport.Peer{Addr: endpoint}, endpoint)
	l.ahead = ahead
	s.attach(l)
}

var errReplaced = errors.New("the peer has made a new link")

// attach starts to serve a link, or closes it if the socket has no use for it.
// Either way l.done is closed in the end.
func (s *Socket) attach(l *link) {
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
		if old := s.predecessor(keyOf(l.peer, l.tracked.Hello), l.peer.Name); old != nil {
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
		go func() { // mangos holds the pipe's lock during AddPipe
			if t := l.tracked; t != nil && t.Dialled && errors.Is(err, errClosing) {
				track.Withdraw(t.Stream)
			} else if t != nil {
				track.Refuse(l.tracked.Stream, err)
				s.Failed(l.endpoint, l.peer.Addr, l.dialer() != nil, err)
			}
			l.close()
		}()
	}
}

func (s *Socket) start(l *link) error {
	if s.ctx.Err() != nil {
		return errClosing
	}
	if err := s.join(l); err != nil {
		return err
	}
	key := cmp.Or(l.key, l.endpoint)
	if before, dialled := s.dialled[key]; dialled {
		if s.dialled[key] = true; before && l.pipe != nil {
			s.reconnects++
		}
	}
	s.joined++
	l.number, s.links[l] = s.joined, struct{}{}
	s.trimKept()
	s.changed.Broadcast()
	s.busy.Go(func() { s.serve(l) })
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
	if s.detach(l, cause); errors.Is(cause, track.ErrBye) || errors.Is(cause, track.ErrLeft) {
		cause = nil
	}
	s.report.disconnect(transport.Event{Kind: transport.Disconnected, Endpoint: l.endpoint, Peer: l.peer, Err: cause}, s.in != nil && l.plain != nil)
}

func (s *Socket) detach(l *link, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.links, l)
	s.part(l, cause)
	s.trimKept()
	s.review()
}

// review ends the stream under UntilClose once no more is expected, and then
// stops dialling and listening once no peer can need to come back.
func (s *Socket) review() {
	if s.cfg.UntilClose && !s.over && s.expected == 0 && !slices.Contains(slices.Collect(maps.Values(s.dialled)), false) {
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
	if s.over && !s.closing && len(s.links) == 0 && s.awaited == 0 {
		s.cancel()
	}
	s.changed.Broadcast()
}

func (s *Socket) sortedLinks() []*link {
	return slices.SortedFunc(maps.Keys(s.links), func(a, b *link) int { return cmp.Compare(a.number, b.number) })
}
