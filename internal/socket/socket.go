// Package socket is the one mangos protocol behind publishers, subscribers
// and pairs. It joins each link to an outbox, an inbox or both.
package socket

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.nanomsg.org/mangos/v3"
	mangosproto "go.nanomsg.org/mangos/v3/protocol"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// ErrClosed is mangos's own error, so that drop-in sockets return what their
// callers compare with.
const ErrClosed = mangos.ErrClosed

// The protocols that a Socket can speak.
var (
	Pub   = mangos.ProtocolInfo{Self: mangos.ProtoPub, Peer: mangos.ProtoSub, SelfName: "pub", PeerName: "sub"}
	Sub   = mangos.ProtocolInfo{Self: mangos.ProtoSub, Peer: mangos.ProtoPub, SelfName: "sub", PeerName: "pub"}
	Pair0 = mangos.ProtocolInfo{Self: mangos.ProtoPair, Peer: mangos.ProtoPair, SelfName: "pair", PeerName: "pair"}
	Pair1 = mangos.ProtocolInfo{Self: mangos.ProtoPair1, Peer: mangos.ProtoPair1, SelfName: "pair1", PeerName: "pair1"}
)

// Config describes a socket.
type Config struct {
	transport.Link
	Protocol mangos.ProtocolInfo
	Format   filter.Format

	Backlog, Drop bool
	Retain        int  // bytes
	UntilClose    bool // receiving ends once the peers have come and gone
}

// A Socket is safe for concurrent use.
type Socket struct {
	cfg    Config
	header wire.Prefix // of each body that a pair sends or receives
	out    *outbox.Outbox
	in     *inbox.Inbox[*Link]
	mangos mangos.Socket
	report reporter

	ctx    context.Context // ends when no more peers are wanted
	cancel context.CancelFunc
	busy   sync.WaitGroup // links and attempts; added to under mu while ctx lasts

	mu         sync.Mutex // guards all below
	addrs      []string
	dialled    map[string]bool // each dialled endpoint: has it had a link?
	links      map[*Link]struct{}
	newest     chan struct{} // closed when the last link to come is done
	joined     int64
	reconnects int64
	changed    await.Signal // a link came, or Close began
	closing    bool

	patience  context.Context // ends when closing must wait no longer
	hurry     context.CancelCauseFunc
	closeOnce sync.Once
	closeErr  error
}

// New returns a socket with no endpoints.
func New(cfg Config) (*Socket, error) {
	var err error
	if cfg.Link, err = cfg.WithDefaults(); err != nil {
		return nil, err
	}
	s := &Socket{cfg: cfg, dialled: map[string]bool{}, links: map[*Link]struct{}{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.patience, s.hurry = context.WithCancelCause(context.Background())
	s.report.init(cfg.Link)
	if cfg.Protocol != Sub {
		s.out = outbox.New(outbox.Config{
			Limit: cfg.SendBuffer, Stall: cfg.StallTimeout, Drop: cfg.Drop, Retain: cfg.Retain,
			Backlog: cfg.Backlog || s.isPair(), Strict: s.isPair(), Notify: s.report.trouble,
		})
	}
	if cfg.Protocol == Pair1 {
		s.header.Text = "\x00\x00\x00\x01" // the hop count
	}
	s.cfg.Format.Raw = cfg.Format.Raw || s.isPair()
	if cfg.Protocol != Pub {
		s.in = inbox.New[*Link](s.cfg.Format, s.header.Len())
	}
	if s.isPair() {
		s.Edit(func(set *filter.Set) { set.Add(filter.Pattern{Prefix: true}) })
	}
	s.mangos = mangosproto.MakeSocket(protocol{s})
	return s, s.mangos.SetOption(mangos.OptionMaxRecvSize, cfg.MaxSize)
}

func (s *Socket) isPair() bool { return s.cfg.Protocol.Self == s.cfg.Protocol.Peer }

// Config returns the settings in force.
func (s *Socket) Config() Config { return s.cfg }

// Mangos returns the mangos socket that runs the endpoints.
func (s *Socket) Mangos() mangos.Socket { return s.mangos }

// WaitPeers waits until n peers are connected.
func (s *Socket) WaitPeers(ctx context.Context, n int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A receiver's peer may have come, sent and gone before this call wakes.
	earlier := s.joined - int64(len(s.links))
	for !s.closing {
		if len(s.links) >= n || s.in != nil && n == 1 && s.joined > earlier {
			return nil
		}
		if err := s.changed.Wait(ctx, &s.mu); err != nil {
			return s.Explain(err)
		}
	}
	return ErrClosed
}

// Closing reports whether Close has begun.
func (s *Socket) Closing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closing
}

// Shutdown delivers what was accepted and closes the socket. When the context
// of any call ends first, it breaks the links. Every call returns the same result.
func (s *Socket) Shutdown(ctx context.Context) error {
	if ctx.Err() != nil {
		s.hurry(context.Cause(ctx))
	}
	defer context.AfterFunc(ctx, func() { s.hurry(context.Cause(ctx)) })()
	s.closeOnce.Do(func() { s.close(s.patience) })
	return s.closeErr
}

func (s *Socket) close(ctx context.Context) {
	s.mu.Lock()
	s.closing = true
	s.changed.Broadcast()
	s.mu.Unlock()
	// A closed inbox discards input, which a peer takes for delivery. If the
	// links are to be broken anyway, that comes first.
	if s.in != nil && ctx.Err() == nil {
		s.in.Close(ErrClosed)
	}
	// The endpoints stay open while the outbox drains: a peer may still come for it.
	if s.out != nil {
		s.out.Refuse(ErrClosed)
		s.out.Drain(ctx)
	}
	links := s.stopAttaching()
	if s.out != nil {
		s.out.Finish(ctx)
		s.closeErr = s.takeLoss()
	}
	if s.in != nil {
		s.in.Close(ErrClosed)
	}
	for _, l := range links {
		l.driver.Close(nil) // only a subscriber's are still open
	}
	// mangos deadlocks if it closes a pipe that it is just adding.
	s.busy.Wait()
	_ = s.mangos.Close() // its only error would be our protocol's
}

// stopAttaching ends all dialling and listening, and returns the last links.
func (s *Socket) stopAttaching() []*Link {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancel()
	return s.sortedLinks()
}

func (s *Socket) takeLoss() error {
	loss := s.out.TakeLoss()
	if loss.Cause == nil {
		return nil
	}
	if attempt := s.report.failing(); attempt != nil && !errors.Is(loss.Cause, attempt) {
		loss.Cause = fmt.Errorf("%w (%w)", loss.Cause, attempt)
	}
	return &transport.LossError{Messages: loss.Messages, Bytes: loss.Bytes, Cause: notEOF(loss.Cause)}
}
