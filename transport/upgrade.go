package transport

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gobwas/ws"
	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A client offers the server's protocol name with this suffix.
const protocolSuffix = ".sp.nanomsg.org"

const maxHTTPHeader = 32 << 10

func (c *conn) limited() io.ReadWriter {
	return struct {
		io.Reader
		io.Writer
	}{io.LimitReader(c.stream, maxHTTPHeader), c.stream}
}

func (c *conn) startWS(side ws.State, early []byte) {
	size := 32 << 10
	if c.deaf {
		size = 256 // enough for any control frame
	}
	c.ws = &webSocket{side: side, in: bufio.NewReaderSize(io.MultiReader(bytes.NewReader(early), c.stream), size)}
}

func (e *endpoint) dialWS(c *conn, s settings) error {
	if err := vet(c.peer, s); err != nil {
		return err
	}
	target, _ := url.ParseRequestURI(e.addr.Path) // Parse has checked it
	host := e.addr
	host.Host = e.serverName()
	target.Host = host.HostPort()
	var refusal error
	d := ws.Dialer{
		Protocols: []string{e.proto.PeerName + protocolSuffix},
		OnStatusError: func(status int, _ []byte, response io.Reader) {
			var text []byte
			if r, err := http.ReadResponse(bufio.NewReader(response), nil); err == nil {
				text, _ = io.ReadAll(io.LimitReader(r.Body, 200))
				_ = r.Body.Close()
			}
			refusal = fmt.Errorf("the listener refused the WebSocket with %d %s: %q", status, http.StatusText(status), bytes.TrimSpace(text))
			if status == http.StatusBadRequest {
				refusal = fmt.Errorf("%w: this %s socket needs %s, and %w",
					mangos.ErrBadProto, wire.ProtocolName(e.proto.Self), wire.ProtocolName(e.proto.Peer), refusal)
			}
		},
	}
	rest, handshake, err := d.Upgrade(c.limited(), target)
	switch {
	case refusal != nil:
		return refusal
	case err != nil:
		return fmt.Errorf("WebSocket upgrade: %w", explainHangUp(err))
	case handshake.Protocol == "":
		return wire.WrongProtocol("plain WebSocket", e.proto)
	}
	var early []byte
	if rest != nil {
		early, _ = rest.Peek(rest.Buffered())
	}
	c.startWS(ws.StateClientSide, early)
	return nil
}

// A request is what the listener needs to know of an upgrade request.
type request struct {
	path, host, origin, offer string
	routed                    bool // an HTTP server has matched the path already
}

func (e *endpoint) acceptWS(c *conn, s settings, seat *seat) error {
	var r request
	_, r.routed = c.raw.Conn.(*hijacked)
	var refusal error
	keep := func(field *string) func([]byte) error {
		return func(value []byte) error {
			*field = string(value)
			return nil
		}
	}
	u := ws.Upgrader{
		OnRequest: keep(&r.path),
		OnHost:    keep(&r.host),
		OnHeader: func(key, value []byte) error {
			if string(key) == "Origin" {
				r.origin = string(value)
			}
			return nil
		},
		Protocol: func(offer []byte) bool {
			r.offer = string(offer)
			return r.offer == e.proto.SelfName+protocolSuffix
		},
		OnBeforeUpgrade: func() (ws.HandshakeHeader, error) {
			var status int
			if status, refusal = e.judge(r, c.peer, s, seat); refusal == nil {
				return nil, nil
			}
			reason := refusal.Error()
			if status == http.StatusForbidden {
				reason = "not allowed" // the Accept function's words are not for strangers
			}
			return nil, ws.RejectConnectionError(ws.RejectionStatus(status), ws.RejectionReason(reason))
		},
	}
	if _, err := u.Upgrade(c.limited()); refusal != nil {
		return refusal
	} else if err != nil {
		return fmt.Errorf("WebSocket upgrade: %w", err)
	}
	c.startWS(ws.StateServerSide, nil)
	return nil
}

// judge decides on an upgrade, and gives the HTTP status for a refusal.
func (e *endpoint) judge(r request, peer *Peer, s settings, seat *seat) (status int, err error) {
	switch {
	case !r.routed && !pathMatches(e.addr.Path, r.path):
		return http.StatusNotFound, errors.New("nothing is served at this path")
	case r.offer != e.proto.SelfName+protocolSuffix:
		return http.StatusBadRequest, fmt.Errorf("%w: the listener speaks %s, and the dialler asked for %.40q",
			mangos.ErrBadProto, wire.ProtocolName(e.proto.Self), r.offer)
	case s.checkOrigin && !originAllowed(r, s.Origins):
		return http.StatusForbidden, fmt.Errorf("the web origin %.80q is not listed in Origins", r.origin)
	}
	if err := vet(peer, s); err != nil {
		return http.StatusForbidden, err
	}
	return http.StatusConflict, seat.take()
}

// pathMatches follows stock mangos: a path that ends in a slash also serves
// all below it.
func pathMatches(served, asked string) bool {
	served, _, _ = strings.Cut(served, "?")
	asked, _, _ = strings.Cut(asked, "?")
	return asked == served || strings.HasSuffix(served, "/") && strings.HasPrefix(asked, served)
}

// originAllowed admits programs, which send no origin, and pages from the
// listener's own host and port or from a listed origin.
func originAllowed(r request, listed []string) bool {
	_, host, _ := strings.Cut(r.origin, "://")
	return r.origin == "" || strings.EqualFold(host, r.host) || slices.ContainsFunc(listed, func(origin string) bool {
		return origin == "*" || strings.EqualFold(strings.TrimSuffix(origin, "/"), r.origin)
	})
}
