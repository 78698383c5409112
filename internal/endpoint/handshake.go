package endpoint

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/stream"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/internal/ws"
)

// An Arrival is a connection that has finished its handshake.
type Arrival struct {
	Conn *stream.Conn
	Peer *Peer
	tls  *tls.ConnectionState
}

// A handshake turns a connection into a stream: TLS if the scheme has it, then
// the SP greeting or the WebSocket upgrade.
type handshake struct {
	*endpoint
	Arrival
	s      Settings
	seat   *seat // nil on a dialler
	kernel *netconn.Conn
	bytes  net.Conn // kernel, or TLS above it
}

// shake closes raw on failure.
func (e *endpoint) shake(ctx context.Context, raw net.Conn, s Settings, seat *seat) (*Arrival, error) {
	h := &handshake{endpoint: e, s: s, seat: seat, kernel: netconn.New(raw), Arrival: Arrival{Peer: &Peer{Addr: e.peerAddr(raw)}}}
	h.bytes = h.kernel
	h.kernel.KeepAlive(s.keepAlive, s.keepAliveTime)
	hangUp := sync.OnceFunc(func() { _ = raw.Close() }) // a second caller waits until the descriptor is gone
	stop := context.AfterFunc(ctx, hangUp)
	err := h.negotiate()
	if !stop() {
		if err = context.Cause(ctx); errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("the peer did not finish the handshake within %v", s.HandshakeTimeout)
		}
	}
	if err != nil {
		hangUp()
		return nil, err
	}
	arrival := h.Arrival // a copy, so that the rest can be collected
	return &arrival, nil
}

var errTurnedAway = errors.New("the listener hung up during the handshake: " +
	"it may already have a peer, have refused this one, or use another scheme")

func (h *handshake) negotiate() (err error) {
	if err = h.secure(); err != nil {
		return err
	}
	if h.seat == nil {
		if err = h.dial(); netconn.IsHangUp(err) {
			err = errTurnedAway
		}
	} else if err = h.accept(); netconn.IsHangUp(err) {
		err = fmt.Errorf("the peer hung up during the handshake: %w", err)
	}
	return err
}

func (h *handshake) secure() error {
	var conn *tls.Conn
	switch served, isServed := h.kernel.Conn.(*hijacked); {
	case isServed: // an HTTP server has done the work
		h.tls = served.state
	case !h.addr.TLS:
	case h.seat != nil:
		conn = tls.Server(h.kernel, h.s.TLS)
	default:
		config := new(tls.Config)
		if h.s.TLS != nil {
			config = h.s.TLS.Clone()
		}
		if config.ServerName == "" {
			config.ServerName = h.serverName()
		}
		conn = tls.Client(h.kernel, config)
	}
	if conn != nil {
		if err := conn.Handshake(); err != nil { //nolint:noctx // shake closes the connection when its context ends
			if netconn.IsHangUp(err) {
				err = fmt.Errorf("the peer hung up; it may not speak TLS: %w", err)
			}
			return fmt.Errorf("TLS handshake: %w", err)
		}
		state := conn.ConnectionState()
		h.bytes, h.tls = conn, &state
	}
	if h.tls != nil && len(h.tls.VerifiedChains) > 0 {
		h.Peer.Cert = h.tls.VerifiedChains[0][0]
	}
	return nil
}

func (e *endpoint) serverName() string {
	if e.addr.Host == "" || net.ParseIP(e.addr.Host).IsUnspecified() {
		return "localhost"
	}
	return e.addr.Host
}

func (e *endpoint) peerAddr(raw net.Conn) string {
	if e.addr.Network != "unix" {
		return raw.RemoteAddr().String()
	}
	if pid, ok := netconn.New(raw).Credentials()[mangos.OptionPeerPID]; ok {
		return fmt.Sprintf("%s (pid %d)", e.addr, pid)
	}
	return e.addr.String()
}

// open makes the stream. Without a WebSocket, the network decides the framing.
func (h *handshake) open(upgraded *ws.Conn) {
	var framing stream.Framing = stream.TCP
	if upgraded != nil {
		framing = upgraded
	} else if h.addr.Network == "unix" {
		framing = stream.IPC
	}
	var budget *stream.Budget
	if h.seat != nil {
		budget = h.seat.l.budget
	}
	h.Conn = stream.New(h.kernel, h.bytes, framing, h.s.MaxSize, budget)
}

func (h *handshake) dial() error {
	if err := h.owner.Vet(h.Peer); err != nil {
		return err
	}
	if h.addr.WS {
		upgraded, err := ws.Dial(h.bytes, net.JoinHostPort(h.serverName(), h.addr.Port), h.addr.Path, h.proto, h.s.MaxSize)
		h.open(upgraded)
		return err
	}
	h.open(nil)
	_ = h.greet() // if this fails, the read that follows knows more about why
	return h.readGreeting()
}

// accept is the listener's side. A dialler starts to send once it has our
// greeting, so one that may get no seat must not be greeted first. Nor may it
// get a seat before it has spoken, or a silent one could keep others out.
func (h *handshake) accept() error {
	if h.addr.WS {
		return h.upgrade()
	}
	err := h.owner.Vet(h.Peer)
	if h.open(nil); err == nil && h.seat.plenty {
		err = h.greet()
	}
	if err != nil {
		return err
	}
	if err = h.readGreeting(); err == nil {
		if err := h.seat.take(); err != nil {
			h.kernel.ResetOnClose(h.seat.plenty)
			return err
		}
	}
	if !h.seat.plenty {
		// A peer of the wrong kind is greeted too, so that it can name the cause.
		if failed := h.greet(); err == nil {
			err = failed
		}
	}
	return err
}

func (h *handshake) upgrade() error {
	server := ws.Server{Proto: h.proto, Path: h.addr.Path, Origins: h.s.Origins, Limit: h.s.MaxSize, Admit: func() (int, error) {
		if err := h.owner.Vet(h.Peer); err != nil {
			return http.StatusForbidden, err
		}
		return http.StatusConflict, h.seat.take()
	}}
	if _, served := h.kernel.Conn.(*hijacked); served {
		server.Path = ""
	}
	if !h.s.checkOrigin {
		server.Origins = []string{"*"}
	}
	upgraded, err := server.Accept(h.bytes)
	h.open(upgraded)
	return err
}

func (h *handshake) greet() error {
	g := wire.Greet(h.proto.Self)
	_, err := h.bytes.Write(g[:])
	return err
}

func (h *handshake) readGreeting() error {
	var g wire.Greeting
	if _, err := io.ReadFull(h.bytes, g[:]); err != nil {
		return err
	}
	return g.Check(h.proto)
}
