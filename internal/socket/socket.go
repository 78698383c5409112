// Package socket is the one mangos protocol behind every pattern.
// It joins each link to an outbox, an inbox or both.
package socket

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/endpoint"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/store"
	"github.com/mangrove-sp/mangrove/internal/track"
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
	ManualAck     bool
	AtSource      bool // publishers are to filter for this subscriber
	Permit        func(*transport.Peer) []string
	Store         store.Config // unless its Dir is empty
	Start         outbox.Start
	// Standby lets a pair's second peer wait for its turn, where it would be turned away.
	Standby bool
	// OnLane gives each peer a lane, and hears whenever one gains or loses its link.
	// It is called with the socket's lock.
	OnLane func(l *Lane, linked bool)

	// Network, unless it is nil, takes the place of TCP, and makes every peer
	// count as another process.
	Network endpoint.Network
}

// A Socket is safe for concurrent use.
type Socket struct {
	cfg          Config
	socketBuffer int         // if the user has set one
	limitedBy    string      // what has lowered MaxSize, if anything
	header       wire.Prefix // of each body that a pair sends or receives
	out          *outbox.Outbox
	front        *outbox.Outbox // takes what is sent; the same as out, unless there is a store
	store        *store.Store
	in           *inbox.Inbox[*Session]
	wishes       track.Wishes[*Session]
	id           track.ID
	secret       []byte // from which tokens are made
	report       reporter

	ctx    context.Context // ends when no more peers are wanted
	cancel context.CancelFunc
	busy   sync.WaitGroup // ports and watchers; added to under mu while ctx lasts

	lastAcked  atomic.Pointer[Session]
	overfilled atomic.Bool
	frontOnce  sync.Once

	mu                sync.Mutex // guards all below
	entries           []*entry
	claims            map[track.ID]wire.Stream // the peers that diallers have been admitted by, until their links start
	links             map[*link]struct{}
	newest            chan struct{} // closed when a pair's last link to come is done
	joined            int64
	reconnects        int64
	changed           await.Signal // a link came or went, or Close began
	over              bool         // no new peer is wanted
	draining, closing bool
	sequel            track.Sequel // of the last stream to end, or the worst since Drain

	sessions          map[key]*Session // those that can resume
	last              map[lineage]*Session
	greeted           map[*transport.Peer]struct{} // plain producers that may be sending, and have no link yet
	greetsNoMore      bool
	byPeer            map[*transport.Peer]*Session // under ManualAck
	kept              list.List                    // of the sessions without a link, oldest first
	expected, awaited int                          // sessions with that flag

	closer await.Closer
}

// New returns a socket with no endpoints.
func New(cfg Config) (*Socket, error) {
	var err error
	socketBuffer := cfg.SocketBuffer
	if cfg.Link, err = cfg.WithDefaults(); err != nil {
		return nil, err
	}
	if cfg.OnLane != nil {
		cfg.MaxSize += laneSlack
	}
	secret := track.NewID()
	s := &Socket{
		cfg: cfg, id: track.NewID(), secret: secret[:], socketBuffer: socketBuffer, claims: map[track.ID]wire.Stream{}, links: map[*link]struct{}{},
		sessions: map[key]*Session{}, last: map[lineage]*Session{}, byPeer: map[*transport.Peer]*Session{},
		greeted: map[*transport.Peer]struct{}{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.report.init(cfg.Link)
	if !s.isSub() && !s.hasLanes() {
		out := outbox.Config{
			Limit: cfg.SendBuffer, Resume: cfg.ResumeBytes, MaxSize: cfg.MaxSize, Stall: cfg.StallTimeout, Drop: cfg.Drop, Retain: cfg.Retain,
			Backlog: cfg.Backlog || s.isPair(), Strict: s.isPair(), Format: cfg.Format, Notify: s.report.trouble,
		}
		if cfg.Store.Dir == "" {
			s.out = outbox.New(out)
			s.front = s.out
		} else if err := s.openStore(out); err != nil {
			return nil, err
		}
	}
	local.Store(s.id, nil)
	if cfg.Protocol == Pair1 {
		s.header.Text = "\x00\x00\x00\x01" // the hop count
	}
	s.cfg.Format.Raw = cfg.Format.Raw || s.isPair() || s.hasLanes()
	if cfg.Protocol != Pub {
		s.in = inbox.New(inbox.Config[*Session]{
			Format: s.cfg.Format, Header: s.header.Len(), ManualAck: cfg.ManualAck,
			Gap: func(x *Session, cause error) error { return s.gap(x, 0, cause) },
		})
	}
	if s.wishes.Inbox, s.wishes.Format, s.wishes.AtSource = s.in, s.cfg.Format, cfg.AtSource; s.in != nil && !s.isSub() {
		s.in.Edit(func(set *filter.Set) { set.Add(filter.Pattern{Prefix: true}) })
	}
	return s, nil
}

func (s *Socket) isPair() bool   { return s.cfg.Protocol.Self == s.cfg.Protocol.Peer }
func (s *Socket) isSub() bool    { return s.cfg.Protocol.Self == Sub.Self }
func (s *Socket) hasLanes() bool { return s.cfg.OnLane != nil }

// Config returns the settings in force.
func (s *Socket) Config() Config { return s.cfg }

// Stream is what tracked peers see as Peer.Stream.
func (s *Socket) Stream() string { return s.id.String() }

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

// A Handle lets the commands reach the socket of a public type that embeds it.
type Handle struct{ s *Socket }

// Handle returns the socket's handle.
func (s *Socket) Handle() Handle { return Handle{s} }

func (h Handle) socket() *Socket { return h.s }

// Of returns the socket of a value that embeds a Handle.
func Of(v interface{ socket() *Socket }) *Socket { return v.socket() }
