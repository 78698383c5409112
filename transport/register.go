package transport

import (
	"context"
	"errors"
	"strings"

	"go.nanomsg.org/mangos/v3"
	mangostran "go.nanomsg.org/mangos/v3/transport"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

func init() { mangostran.RegisterTransport(scheme(strings.TrimSuffix(wire.Scheme, "://"))) }

// Install makes every mangos socket in the program use the buffered streams
// for tcp, ipc, tls+tcp, ws and wss, from its next Listen or Dial on. The
// stock transports' options keep their meaning.
//
// Call it from main. The last transport registered for a scheme wins, and the
// stock ones register while packages are initialised.
func Install() {
	for _, name := range []scheme{"tcp", "ipc", "tls+tcp", "ws", "wss"} {
		mangostran.RegisterTransport(name)
	}
}

// A scheme is the one transport, under one of its names.
type scheme string

func (s scheme) Scheme() string { return string(s) }

func (scheme) NewDialer(url string, sock mangos.Socket) (mangos.TranDialer, error) {
	e, err := newEndpoint(url, sock)
	switch {
	case err != nil:
		return nil, err
	case e.addr.Network == "inproc":
		return newInprocDialer(e, sock)
	case e.addr.Port == "0":
		return nil, errors.New("port 0 can't be dialled; use the port that the listener reports")
	}
	return dialer{e}, nil
}

func (scheme) NewListener(url string, sock mangos.Socket) (mangos.TranListener, error) {
	e, err := newEndpoint(url, sock)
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
	owner wire.Owner
	stock bool // the socket runs a stock mangos protocol
}

func newEndpoint(url string, sock mangos.Socket) (*endpoint, error) {
	addr, err := address.Parse(strings.TrimPrefix(url, wire.Scheme))
	if err != nil {
		return nil, err
	}
	if addr.Network == "mem" {
		return nil, mangos.ErrBadTran
	}
	e := &endpoint{addr: addr, proto: sock.Info()}
	owner, _ := sock.GetOption(wire.OptionOwner)
	link, _ := sock.GetOption(wire.OptionLink)
	if e.owner, _ = owner.(wire.Owner); e.owner != nil {
		e.options = newOptions(addr, link.(Link))
		return e, nil
	}
	defaults, err := Link{}.WithDefaults()
	defaults.IPCMode = 0 // as in stock mangos, the umask decides
	e.owner, e.stock, e.options = nobody{}, true, newOptions(addr, defaults)
	return e, err
}

// exclusive reports whether the endpoint serves one of our pair sockets.
func (e *endpoint) exclusive() bool {
	return !e.stock && (e.proto.Self == mangos.ProtoPair || e.proto.Self == mangos.ProtoPair1)
}

// nobody owns the endpoints of stock sockets.
type nobody struct{}

func (nobody) Context() context.Context     { return context.Background() }
func (nobody) Hold() (func(), bool)         { return func() {}, true }
func (nobody) Failed(string, string, error) {}
