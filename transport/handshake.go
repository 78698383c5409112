package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// handshake turns a connection into a link: TLS if the scheme has it, then the
// SP greeting or the WebSocket upgrade. A listener passes a seat, a dialler nil.
// It closes raw on failure.
func (e *endpoint) handshake(ctx context.Context, raw net.Conn, s settings, seat *seat) (*conn, error) {
	c := newConn(e, raw, s)
	if seat != nil {
		c.budget = seat.budget
	}
	hangUp := sync.OnceFunc(func() { _ = raw.Close() }) // a second caller waits until the descriptor is gone
	stop := context.AfterFunc(ctx, hangUp)
	err := e.negotiate(c, s, seat)
	if !stop() {
		if err = context.Cause(ctx); errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("the peer did not finish the handshake within %v", s.HandshakeTimeout)
		}
	}
	if err != nil {
		hangUp()
		return nil, err
	}
	c.open()
	return c, nil
}

func (e *endpoint) negotiate(c *conn, s settings, seat *seat) error {
	if _, served := c.raw.Conn.(*hijacked); served || e.addr.TLS {
		if err := e.secure(c, s, seat != nil); err != nil {
			return err
		}
	}
	switch {
	case e.addr.WS && seat != nil:
		return e.acceptWS(c, s, seat)
	case e.addr.WS:
		return e.dialWS(c, s)
	}
	if err := vet(c.peer, s); err != nil {
		return err
	}
	if seat != nil {
		return e.answerGreeting(c, seat)
	}
	// If this write fails, the read that follows knows more about why.
	_ = e.greet(c)
	return explainHangUp(e.readGreeting(c))
}

func (e *endpoint) secure(c *conn, s settings, server bool) error {
	tc, served := c.raw.Conn.(*hijacked)
	switch {
	case served: // an HTTP server has done the work
		c.tlsState = tc.state
	case server:
		c.tls = tls.Server(c.raw, s.TLS)
	default:
		config := new(tls.Config)
		if s.TLS != nil {
			config = s.TLS.Clone()
		}
		if config.ServerName == "" {
			config.ServerName = e.serverName()
		}
		c.tls = tls.Client(c.raw, config)
	}
	if c.tls != nil {
		if err := c.tls.Handshake(); err != nil { //nolint:noctx // handshake closes the connection when its context ends
			if hungUp(err) {
				err = fmt.Errorf("the peer hung up; it may not speak TLS: %w", err)
			}
			return fmt.Errorf("TLS handshake: %w", err)
		}
		state := c.tls.ConnectionState()
		c.stream, c.tlsState = c.tls, &state
	}
	if c.tlsState != nil && len(c.tlsState.VerifiedChains) > 0 {
		c.peer.Cert = c.tlsState.VerifiedChains[0][0]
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
	if pid, ok := newRawConn(raw, settings{}).credentials()[mangos.OptionPeerPID]; ok {
		return fmt.Sprintf("%s (pid %d)", e.addr, pid)
	}
	return e.addr.String()
}

func vet(peer *Peer, s settings) error {
	if s.Accept != nil {
		if err := s.Accept(peer); err != nil {
			return fmt.Errorf("the peer was refused: %w", err)
		}
	}
	return nil
}

// answerGreeting is the listener's side. A dialler starts to send once it has
// our greeting, so one that may get no seat must not be greeted first. Nor may
// it get a seat before it has spoken, or a silent one could keep others out.
func (e *endpoint) answerGreeting(c *conn, seat *seat) error {
	if seat.plenty {
		if err := e.greet(c); err != nil {
			return err
		}
	}
	err := e.readGreeting(c)
	if err == nil {
		if err := seat.take(); err != nil {
			c.raw.resetOnClose(seat.plenty)
			return err
		}
	}
	if !seat.plenty {
		// A peer of the wrong kind is greeted too, so that it can name the cause.
		if failed := e.greet(c); err == nil {
			err = failed
		}
	}
	if hungUp(err) {
		return fmt.Errorf("the peer hung up during the handshake: %w", err)
	}
	return err
}

func (e *endpoint) greet(c *conn) error {
	g := wire.Greet(e.proto.Self)
	_, err := c.stream.Write(g[:])
	return err
}

func (e *endpoint) readGreeting(c *conn) error {
	var g wire.Greeting
	if _, err := io.ReadFull(c.stream, g[:]); err != nil {
		return err
	}
	return g.Check(e.proto)
}

var errTurnedAway = errors.New("the listener hung up during the handshake: " +
	"it may already have a peer, have refused this one, or use another scheme")

func explainHangUp(err error) error {
	if hungUp(err) {
		return errTurnedAway
	}
	return err
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
