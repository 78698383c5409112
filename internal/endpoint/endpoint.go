// Package endpoint is the mangos transport: it dials, accepts, shakes hands
// within limits, and gives mangos each new stream as a pipe.
package endpoint

import (
	"context"
	"crypto/x509"
	"errors"
	"strings"

	"go.nanomsg.org/mangos/v3"
	mangostran "go.nanomsg.org/mangos/v3/transport"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Scheme goes before a URL to reach this transport without changing what the
// public schemes mean to other mangos sockets.
const Scheme = "mangrove://"

// Private mangos options, by which a socket and this transport find each other.
const (
	OptionOwner   = "MANGROVE-OWNER"   // of a socket: its Owner
	OptionArrival = "MANGROVE-ARRIVAL" // of a pipe: its *Arrival
)

// An Owner is a socket as its endpoints see it. It supplies what mangos lacks:
// cancellation, a say before data flows, and somewhere to report a failure.
type Owner interface {
	Settings() Settings
	// Context ends when the socket wants no more peers.
	Context() context.Context
	// Enlist keeps the socket's Close from returning until release is called.
	// It fails once the context has ended.
	Enlist() (release func(), ok bool)
	// Vet returns an error to refuse a peer.
	Vet(*Peer) error
	// Expect says that a plain peer is about to be greeted, upon which it may send, and fails if
	// it must not be. Either its link follows, or Disappoint.
	Expect(*Peer) error
	Disappoint(*Peer)
	// Introduce is the handshake of a tracked link, Vet included. A listener passes
	// a function that claims a seat.
	Introduce(s wire.Stream, peer *Peer, limit int, seat func(track.Hello) error) (track.Agreement, error)
	// Failed reports that a peer at addr did not become a link of endpoint.
	Failed(endpoint, addr string, dialled bool, cause error)
}

// A Peer converts to a transport.Peer, which this package can't import.
type Peer struct {
	Addr         string
	Cert         *x509.Certificate
	Name, Stream string
}

func init() { mangostran.RegisterTransport(transport{scheme: strings.TrimSuffix(Scheme, "://")}) }

// Install registers the transport under the public schemes, for stock sockets
// with the given settings.
func Install(s Settings) {
	for _, scheme := range []string{"tcp", "ipc", "tls+tcp", "ws", "wss"} {
		mangostran.RegisterTransport(transport{scheme, nobody{settings: s}})
	}
}

type transport struct {
	scheme string
	stock  nobody
}

func (t transport) Scheme() string { return t.scheme }

func (t transport) NewDialer(url string, sock mangos.Socket) (mangos.TranDialer, error) {
	e, err := t.newEndpoint(url, sock)
	var d mangos.TranDialer = &dialer{endpoint: e}
	switch {
	case err != nil:
		return nil, err
	case e.addr.Network == "inproc":
		d, err = newInprocDialer(e, sock)
	case e.addr.Port == "0":
		return nil, errors.New("port 0 can't be dialled; use the port that the listener reports")
	}
	if !e.stock {
		d = &standby{TranDialer: d, e: e}
	}
	return d, err
}

func (t transport) NewListener(url string, sock mangos.Socket) (mangos.TranListener, error) {
	e, err := t.newEndpoint(url, sock)
	switch {
	case err != nil:
		return nil, err
	case e.addr.Network == "inproc":
		return newInprocListener(e, sock)
	}
	return newListener(e), nil
}

// An endpoint is what a dialler and a listener have in common.
type endpoint struct {
	*options
	addr  address.Address
	proto mangos.ProtocolInfo
	owner Owner
	stock bool // the socket runs a stock mangos protocol
}

func (t transport) newEndpoint(url string, sock mangos.Socket) (*endpoint, error) {
	if !strings.HasPrefix(url, t.scheme+"://") {
		return nil, mangos.ErrBadTran
	}
	addr, err := address.Parse(strings.TrimPrefix(url, Scheme))
	if err != nil {
		return nil, err
	}
	if addr.Network == "mem" {
		return nil, mangos.ErrBadTran
	}
	e := &endpoint{addr: addr, proto: sock.Info()}
	owner, _ := sock.GetOption(OptionOwner)
	if e.owner, _ = owner.(Owner); e.owner == nil {
		e.owner, e.stock = t.stock, true
	}
	e.options = newOptions(addr, e.owner.Settings())
	return e, nil
}

// nobody owns the endpoints of stock sockets.
type nobody struct {
	Owner    // they never track
	settings Settings
}

func (n nobody) Settings() Settings               { return n.settings }
func (nobody) Context() context.Context           { return context.Background() }
func (nobody) Enlist() (func(), bool)             { return func() {}, true }
func (nobody) Expect(*Peer) error                 { return nil }
func (nobody) Disappoint(*Peer)                   {}
func (nobody) Vet(*Peer) error                    { return nil }
func (nobody) Failed(string, string, bool, error) {}
