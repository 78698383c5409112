package endpoint

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/shm"
	"github.com/mangrove-sp/mangrove/internal/stream"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/internal/ws"
)

// An Arrival is a connection that has finished its handshake.
type Arrival struct {
	Stream    wire.Stream   // nil if the pipe is only to be closed
	Conn      *stream.Conn  // the same, if it is over a connection
	Kernel    *netconn.Conn // nil on inproc
	Peer      *Peer
	Limit     int
	Agreement *track.Agreement // nil on a plain link
	tls       *tls.ConnectionState
	web       bool
}

// A handshake turns a connection into a stream: TLS if the scheme has it, then
// the SP greeting or the WebSocket upgrade.
type handshake struct {
	*endpoint
	Arrival
	s     Settings
	seat  *seat    // nil on a dialler
	bytes net.Conn // Kernel, or TLS above it
}

// shake closes raw on failure.
func (e *endpoint) shake(ctx context.Context, raw net.Conn, s Settings, seat *seat) (*Arrival, error) {
	h := &handshake{endpoint: e, s: s, seat: seat, Kernel: netconn.New(raw), web: e.addr.WS, Limit: s.MaxSize, Peer: &Peer{Addr: e.peerAddr(raw)}}
	h.bytes = h.Kernel
	h.Kernel.KeepAlive(s.keepAlive)
	hangUp := sync.OnceFunc(func() { _ = raw.Close() }) // a second caller waits until the descriptor is gone
	stop := context.AfterFunc(ctx, func() {
		_ = raw.SetReadDeadline(netconn.LongAgo)
		time.AfterFunc(await.LastWord, hangUp)
	})
	err := h.negotiate()
	if !stop() {
		if err = context.Cause(ctx); errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("the peer did not finish the handshake within %v", s.HandshakeTimeout)
		}
	}
	if err != nil {
		e.owner.Disappoint(h.Peer)
		e.withdraw(&h.Arrival)
		if hangUp(); h.Stream != nil {
			h.Stream.Close(nil)
		}
		return nil, err
	}
	return new(h.Arrival), nil // a copy, so that the rest can be collected
}

// withdraw says goodbye if the socket's closing has ended a dialler's handshake.
func (e *endpoint) withdraw(a *Arrival) {
	if a.Agreement != nil && a.Agreement.Dialled && e.owner.Context().Err() != nil {
		track.Withdraw(a.Stream)
	}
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
	switch served, isServed := h.Kernel.Conn.(*hijacked); {
	case isServed: // an HTTP server has done the work
		h.tls = served.state
	case !h.addr.TLS:
	case h.seat != nil:
		conn = tls.Server(h.Kernel, h.s.TLS)
	default:
		config := new(tls.Config)
		if h.s.TLS != nil {
			config = h.s.TLS.Clone()
		}
		if config.ServerName == "" {
			config.ServerName = h.serverName()
		}
		conn = tls.Client(h.Kernel, config)
	}
	if conn != nil {
		if err := conn.Handshake(); err != nil { //nolint:noctx // shake closes the connection when its context ends
			if netconn.IsHangUp(err) {
				err = fmt.Errorf("the peer hung up; it may not speak TLS: %w", err)
			}
			return fmt.Errorf("TLS handshake: %w", err)
		}
		h.bytes, h.tls = conn, new(conn.ConnectionState())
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

// open makes the stream, and on a tracked link finishes the handshake on it.
func (h *handshake) open(upgraded *ws.Conn, tracked bool) (err error) {
	var (
		bytes   io.ReadWriter  = h.bytes
		framing stream.Framing = stream.TCP
		budget  *stream.Budget
		seat    func(track.Hello) error
	)
	switch {
	case tracked && upgraded != nil:
		bytes, framing = ws.Tunnel{Conn: upgraded}, stream.Tracked
	case tracked:
		framing = stream.Tracked
	case upgraded != nil:
		framing = upgraded
	case h.addr.Network == "unix":
		framing = stream.IPC
	}
	if h.seat != nil {
		budget, seat = h.seat.l.budget, h.seat.takeTracked
	}
	limit := h.Limit
	if h.s.Deaf {
		limit = 0
	}
	if tracked && h.addr.Network == "unix" {
		if h.Stream, err = shm.Agree(h.Kernel, h.seat == nil, limit); err != nil {
			return err
		}
	}
	if h.Stream == nil {
		h.Conn = stream.New(h.Kernel, bytes, framing, limit, budget)
		h.Stream = h.Conn
	}
	if !tracked {
		return nil
	}
	return h.introduce(&h.Arrival, seat)
}

func (e *endpoint) introduce(a *Arrival, seat func(track.Hello) error) error {
	agreement, err := e.owner.Introduce(a.Stream, a.Peer, a.Limit, seat)
	a.Agreement = &agreement
	return err
}

// errDeclined ends a connection on which tracking was offered and not accepted.
var errDeclined = errors.New("the listener speaks only plain SP")

// vet goes before a plain greeting.
func (h *handshake) vet() error {
	if err := h.owner.Vet(h.Peer); err != nil {
		return err
	}
	return h.owner.Expect(h.Peer)
}

func (h *handshake) dial() error {
	if !h.s.Track {
		if err := h.vet(); err != nil {
			return err
		}
	}
	if h.addr.WS {
		return h.dialWeb()
	}
	_ = h.greet(h.s.Track) // if this fails, the read that follows knows more about why
	tracked, err := h.readGreeting()
	switch {
	case err != nil:
		return err
	case h.s.Track && !tracked:
		return errDeclined
	}
	return h.open(nil, h.s.Track)
}

func (h *handshake) dialWeb() error {
	offer := ws.PlainOnly
	if h.s.Track {
		// A stock listener takes this offer for a greeting. If none may be greeted, a tracked link must still resume.
		if offer = ws.Either; h.owner.Expect(h.Peer) != nil {
			offer = ws.TrackedOnly
		}
	}
	upgraded, err := ws.Dial(h.bytes, net.JoinHostPort(h.serverName(), h.addr.Port), h.addr.Target(), h.proto, h.Limit, offer)
	switch {
	case err != nil:
		return err
	case h.s.Track && !upgraded.Tracked && h.owner.Vet(h.Peer) != nil:
		return errDeclined // it is refused on the next connection, before the listener counts it
	}
	return h.open(upgraded, upgraded.Tracked)
}

// accept is the listener's side. A plain dialler starts to send once it has our
// greeting, so one that may get no seat must not be greeted first. Nor may it
// get a seat before it has spoken, or a silent one could keep others out.
func (h *handshake) accept() error {
	if h.addr.WS {
		return h.upgrade()
	}
	greet := sync.OnceValue(func() error { return h.greet(false) })
	if h.seat.plenty {
		_ = greet() // its error comes again below
	}
	tracked, err := h.readGreeting()
	switch {
	case errors.Is(err, mangos.ErrBadProto), errors.Is(err, mangos.ErrBadHeader):
		_ = greet() // so that a peer of the wrong kind can name the cause
		return err
	case err != nil: // a greeting now would read as declining to track
		return err
	case tracked && !h.s.Track:
		return cmp.Or(greet(), errDeclined)
	case tracked:
		_ = h.greet(true) // if this fails, so does what follows
		return h.open(nil, true)
	}
	if err = h.vet(); err == nil {
		err = h.seat.take()
	}
	if err != nil {
		h.Kernel.ResetOnClose(h.seat.plenty)
		return err
	}
	return cmp.Or(greet(), h.open(nil, false))
}

func (h *handshake) upgrade() error {
	server := ws.Server{Proto: h.proto, Path: h.addr.Path, Admits: h.admitsOrigin, Limit: h.Limit, Track: h.s.Track}
	server.PingEvery = min(h.s.StallTimeout, 10*time.Second)
	server.Admit = func() (int, error) {
		if err := h.vet(); err != nil {
			return http.StatusForbidden, err
		}
		return http.StatusConflict, h.seat.take()
	}
	if _, served := h.Kernel.Conn.(*hijacked); served {
		server.Path = ""
	}
	upgraded, err := server.Accept(h.bytes)
	if err != nil {
		return err
	}
	return h.open(upgraded, upgraded.Tracked)
}

func (h *handshake) greet(tracked bool) error {
	g := wire.Greet(h.proto.Self)
	if tracked {
		g = g.Tracked()
	}
	_, err := h.bytes.Write(g[:])
	return err
}

func (h *handshake) readGreeting() (tracked bool, err error) {
	var g wire.Greeting
	if _, err := io.ReadFull(h.bytes, g[:]); err != nil {
		return false, err
	}
	g, tracked = g.Plain()
	return tracked, g.Check(h.proto)
}
