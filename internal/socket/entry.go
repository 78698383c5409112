package socket

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/transport"
)

// An entry is an endpoint as users know it: one URL. The socket's lock guards it.
type entry struct {
	url, key string // as it is shown, and in full
	listens  bool
	ports    map[string]*port // by ip
	err      error            // of the last failed attempt or broken link
	down     bool             // an engine has lost the connection beneath its link
	listener mangos.Listener
	reached  bool // it has found a peer
	removed  bool

	ctx    context.Context // its ports'
	cancel context.CancelFunc
}

// A Verb is what a socket does with a URL.
type Verb string

// The verbs.
const (
	Listen  Verb = "listen on"
	Dial    Verb = "dial"
	DialAll Verb = "dial every address of"
)

// Open adds an endpoint that listens, or one that dials in the background.
func (s *Socket) Open(ctx context.Context, url string, verb Verb) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	addr, err := address.Parse(url)
	if err != nil {
		return err
	}
	e, p, err := s.enter(addr, verb)
	switch {
	case e == nil:
	case addr.Network == "mem":
		p.joinBroker()
	case verb == Listen:
		err = p.listen(url)
	case verb == Dial:
		err = p.dial(url)
	}
	if err != nil && e != nil {
		s.mu.Lock()
		s.withdraw(e)
		s.mu.Unlock()
	}
	if err == nil || errors.Is(err, ErrClosed) || errors.Is(err, outbox.ErrPeerLeft) {
		return err
	}
	return fmt.Errorf("%s %s: %w", verb, address.Redact(url), err)
}

// enter lists an endpoint, and makes its port. Under DialAll it leaves that to the name's watcher.
func (s *Socket) enter(addr address.Address, verb Verb) (*entry, *port, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	mem := addr.Network == "mem"
	listens := verb == Listen && !mem
	switch {
	case s.closing:
		return nil, nil, ErrClosed
	case s.over:
		return nil, nil, fmt.Errorf("the stream has ended, so the socket takes no more endpoints: %w", outbox.ErrPeerLeft)
	case mem && (s.isPair() || s.hasLanes()):
		return nil, nil, errors.New("mem:// is for pub/sub; the other patterns use inproc:// within one process")
	case verb == DialAll && !addr.IsRemote():
		return nil, nil, fmt.Errorf("that takes a URL with a host and a port other than 0: %w", errors.ErrUnsupported)
	case !listens && slices.ContainsFunc(s.entries, func(e *entry) bool { return !e.listens && e.key == addr.Key() }):
		return nil, nil, errors.New("the socket has this endpoint already") // on plain links all would come twice
	}
	e := s.newEntry(addr.String(), addr.Key(), listens)
	if s.entries = append(s.entries, e); verb == DialAll {
		s.busy.Go(func() { s.watch(e, addr) })
		return e, nil, nil
	}
	return e, s.newPort(e, "", !mem), nil
}

func (s *Socket) newEntry(url, key string, listens bool) *entry {
	e := &entry{url: url, key: key, listens: listens, ports: map[string]*port{}}
	e.ctx, e.cancel = context.WithCancel(s.ctx)
	return e
}

// withdraw is the reverse of enter. The entry's links go on.
func (s *Socket) withdraw(e *entry) {
	s.entries, e.removed = slices.DeleteFunc(s.entries, func(other *entry) bool { return other == e }), true
	e.cancel()
	s.report.recovered(e.url)
}

// Mangos returns a mangos socket whose endpoints are this socket's, and are not listed.
func (s *Socket) Mangos() mangos.Socket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newPort(s.newEntry("", "", true), "", true).mangos
}

// Addrs returns the endpoints' URLs, in the order of their opening.
func (s *Socket) Addrs() (urls []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		urls = append(urls, e.url)
	}
	return urls
}

// Addr returns the first of them, or "".
func (s *Socket) Addr() string { return append(s.Addrs(), "")[0] }

// Context ends when the socket wants no more peers.
func (s *Socket) Context() context.Context { return s.ctx }

// unreached reports whether the entry dials an address at which it has never found a peer.
func (e *entry) unreached() bool {
	reached := e.reached
	for _, p := range e.ports {
		reached = reached && p.had
	}
	return !e.listens && !reached
}

func (e *entry) stats() transport.EndpointStats {
	stats := transport.EndpointStats{URL: e.url, State: transport.Dialling, Err: e.err}
	for _, p := range e.ports {
		if stats.Links += p.linked; p.standby {
			stats.State = transport.Standby
		}
	}
	switch {
	case e.down:
		stats.Links = 0
	case e.ctx.Err() != nil && stats.Links == 0:
		stats.State = transport.Closed
	case e.listens:
		stats.State = transport.Listening
	case stats.Links > 0:
		stats.State = transport.Linked
	}
	return stats
}
