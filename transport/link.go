package transport

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Link holds the settings that every kind of socket has. The zero value of
// each field selects its default. No limit can be turned off.
type Link struct {
	// Name says who this socket is, in up to 255 bytes. Tracked peers see it as
	// Peer.Name. A subscriber that comes back under its name, even as another
	// process, starts at the first message that it had not taken.
	Name string
	// PlainSP never offers or accepts a tracked link, which two Mangrove sockets
	// otherwise agree on by themselves.
	PlainSP bool

	// TLS configures tls+tcp and wss. A listener needs Certificates or
	// GetCertificate; with ClientCAs it requires client certificates, unless
	// ClientAuth says otherwise. A dialler verifies against the system's roots
	// by default.
	TLS *tls.Config
	// Accept can refuse a peer, on a listener or a dialler, before a message
	// flows either way. It is called concurrently.
	Accept func(*Peer) error
	// Origins lists the web origins, such as "https://example.com", that a
	// WebSocket listener admits besides its own. "*" admits all.
	Origins []string
	// IPCMode is the permission of an ipc socket file. The default is 0600.
	IPCMode fs.FileMode

	// MaxSize limits a message, topic included, both ways. The default is
	// 16 MiB, and the most is 1 GiB.
	MaxSize int
	// MaxPeers limits each listener's peers. The default is 10,000.
	MaxPeers int
	// SendBuffer is how many bytes may wait for the slowest peer before sending
	// waits too. The default is 1 MiB, 16 MiB for a publisher that drops, and
	// 4 MiB for one on a durable engine.
	SendBuffer int
	// ResumeBytes bounds what is kept for sending again, to a tracked peer whose
	// link has broken or to its successor. With a store it is how far a subscriber
	// may lag before it reads from disk. The default is 32 MiB.
	ResumeBytes int
	// SocketBuffer sizes the kernel's TCP buffers. By default the kernel sizes a
	// tracked link's, and a plain link's have 512 KiB. Raise it for long, fast
	// plain links, and StallTimeout with it: a large buffer makes a slow reader
	// look frozen there for longer.
	SocketBuffer int

	// HandshakeTimeout limits a connection attempt. The default is 10 s.
	HandshakeTimeout time.Duration
	// StallTimeout is how long a peer may take nothing while it holds up other
	// peers or Close, and how long a tracked link may be silent. The default is 10 s.
	StallTimeout time.Duration

	// Logger hears of trouble once an episode, and of healthy connects and
	// disconnects at debug level. The default is slog.Default().
	Logger *slog.Logger
	// OnEvent hears of every connect, disconnect and failed attempt, one at a
	// time. The link waits for it, so it should return soon, and it must not
	// call Flush or Close, nor a publisher's Remove for an endpoint with links.
	OnEvent func(Event)
}

// WithDefaults returns l with its defaults filled in, or an error that names
// a field that is out of range.
func (l Link) WithDefaults() (Link, error) {
	for name, value := range map[string]int64{
		"MaxSize": int64(l.MaxSize), "MaxPeers": int64(l.MaxPeers),
		"SendBuffer": int64(l.SendBuffer), "SocketBuffer": int64(l.SocketBuffer), "ResumeBytes": int64(l.ResumeBytes),
		"HandshakeTimeout": int64(l.HandshakeTimeout), "StallTimeout": int64(l.StallTimeout),
	} {
		if value < 0 {
			return l, fmt.Errorf("%s is negative; a limit can be raised, but not turned off", name)
		}
	}
	if l.MaxSize > wire.MaxSize {
		return l, fmt.Errorf("MaxSize is %d, and the most is %d (1 GiB)", l.MaxSize, wire.MaxSize)
	}
	if len(l.Name) > track.MaxName {
		return l, fmt.Errorf("the Name has %d bytes, and the most is %d", len(l.Name), track.MaxName)
	}
	if l.IPCMode&^fs.ModePerm != 0 {
		return l, fmt.Errorf("IPCMode is %#o, and may only have permission bits, such as 0660", uint32(l.IPCMode))
	}
	if l.TLS != nil && l.TLS.ClientCAs != nil && l.TLS.ClientAuth == tls.NoClientCert {
		l.TLS = l.TLS.Clone()
		l.TLS.ClientAuth = tls.RequireAndVerifyClientCert
	}
	l.IPCMode = cmp.Or(l.IPCMode, 0o600)
	l.MaxSize = cmp.Or(l.MaxSize, 16<<20)
	l.MaxPeers = cmp.Or(l.MaxPeers, 10_000)
	l.SendBuffer = cmp.Or(l.SendBuffer, 1<<20)
	l.ResumeBytes = cmp.Or(l.ResumeBytes, 32<<20)
	l.SocketBuffer = cmp.Or(l.SocketBuffer, 512<<10)
	l.HandshakeTimeout = cmp.Or(l.HandshakeTimeout, 10*time.Second)
	l.StallTimeout = cmp.Or(l.StallTimeout, 10*time.Second)
	l.Logger = cmp.Or(l.Logger, slog.Default())
	return l, nil
}

// A Peer is the other end of a link. It doesn't change, and every message of
// one link has the same *Peer. A tracked link that resumes keeps its Peer, with
// the address that it had at first.
type Peer struct {
	// Addr is host:port, or the endpoint's URL where the other end has no
	// address of its own. For ipc on Linux, the peer's pid follows the URL.
	Addr string
	// Cert is the peer's certificate, if it sent one that was verified.
	Cert *x509.Certificate
	// Name is the peer's Link.Name. It is only a claim, which Accept can check.
	Name string
	// Stream identifies the numbering of the peer's messages. It is empty on a
	// plain link, and so is Name.
	Stream string
}

// String returns the address.
func (p *Peer) String() string { return p.Addr }
