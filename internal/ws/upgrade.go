package ws

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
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

// A dialler offers a tracked link by this header, and a listener accepts by echoing it.
const trackedKey, trackedValue = "Mangrove-Link", "1"

var trackedHeader = ws.HandshakeHeaderString(trackedKey + ": " + trackedValue + "\r\n")

func isTracked(key, value []byte) bool {
	return strings.EqualFold(string(key), trackedKey) && string(value) == trackedValue
}

const maxHTTPHeader = 32 << 10

func limited(c net.Conn) io.ReadWriter {
	return struct {
		io.Reader
		io.Writer
	}{io.LimitReader(c, maxHTTPHeader), c}
}

// Dial upgrades c to a WebSocket for the given host and request URI.
func Dial(c net.Conn, host, uri string, proto mangos.ProtocolInfo, limit int, track bool) (*Conn, error) {
	target, _ := url.ParseRequestURI(uri) // address.Parse has checked it
	target.Host = host
	var refusal error
	tracked := false
	d := ws.Dialer{
		OnHeader: func(key, value []byte) error {
			tracked = tracked || track && isTracked(key, value)
			return nil
		},
		Protocols: []string{proto.PeerName + protocolSuffix},
		OnStatusError: func(status int, _ []byte, response io.Reader) {
			var text []byte
			if r, err := http.ReadResponse(bufio.NewReader(response), nil); err == nil {
				text, _ = io.ReadAll(io.LimitReader(r.Body, 200))
				_ = r.Body.Close()
			}
			refusal = fmt.Errorf("the listener refused the WebSocket with %d %s: %q", status, http.StatusText(status), bytes.TrimSpace(text))
			if status == http.StatusBadRequest {
				refusal = fmt.Errorf("%w: this %s socket needs %s, and %w",
					mangos.ErrBadProto, wire.ProtocolName(proto.Self), wire.ProtocolName(proto.Peer), refusal)
			}
		},
	}
	if track {
		d.Header = trackedHeader
	}
	rest, handshake, err := d.Upgrade(limited(c), target)
	switch {
	case refusal != nil:
		return nil, refusal
	case err != nil:
		return nil, fmt.Errorf("WebSocket upgrade: %w", err)
	case handshake.Protocol == "":
		return nil, wire.WrongProtocol("WebSocket without SP", proto)
	}
	var early []byte
	if rest != nil {
		early, _ = rest.Peek(rest.Buffered())
	}
	w := New(c, ws.StateClientSide, early, limit)
	w.Tracked = tracked
	return w, nil
}

// A Server decides on upgrades.
type Server struct {
	Proto   mangos.ProtocolInfo
	Path    string // empty if an HTTP server has matched it already
	Origins []string
	Limit   int
	Track   bool
	// Admit is asked last, and only for a plain link. It gives the HTTP status for a refusal.
	Admit func() (status int, err error)
}

// A request is what the listener needs to know of an upgrade request.
type request struct {
	path, host, origin, offer string
	tracked                   bool
}

// Accept answers the upgrade request that comes on c.
func (s Server) Accept(c net.Conn) (*Conn, error) {
	var r request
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
			if r.tracked = r.tracked || s.Track && isTracked(key, value); string(key) == "Origin" {
				r.origin = string(value)
			}
			return nil
		},
		Protocol: func(offer []byte) bool {
			r.offer = string(offer)
			return r.offer == s.Proto.SelfName+protocolSuffix
		},
		OnBeforeUpgrade: func() (ws.HandshakeHeader, error) {
			var status int
			if status, refusal = s.judge(r); refusal == nil && r.tracked {
				return trackedHeader, nil
			} else if refusal == nil {
				return nil, nil
			}
			reason := refusal.Error()
			if status == http.StatusForbidden {
				reason = "not allowed" // the Accept function's words are not for strangers
			}
			return nil, ws.RejectConnectionError(ws.RejectionStatus(status), ws.RejectionReason(reason))
		},
	}
	if _, err := u.Upgrade(limited(c)); refusal != nil {
		return nil, refusal
	} else if err != nil {
		return nil, fmt.Errorf("WebSocket upgrade: %w", err)
	}
	w := New(c, ws.StateServerSide, nil, s.Limit)
	w.Tracked = r.tracked
	return w, nil
}

// judge decides on an upgrade, and gives the HTTP status for a refusal.
func (s Server) judge(r request) (status int, err error) {
	switch {
	case s.Path != "" && !pathMatches(s.Path, r.path):
		return http.StatusNotFound, errors.New("nothing is served at this path")
	case r.offer != s.Proto.SelfName+protocolSuffix:
		return http.StatusBadRequest, fmt.Errorf("%w: the listener speaks %s, and the dialler asked for %.40q",
			mangos.ErrBadProto, wire.ProtocolName(s.Proto.Self), r.offer)
	case !originAllowed(r, s.Origins):
		return http.StatusForbidden, fmt.Errorf("the web origin %.80q is not listed in Origins", r.origin)
	case r.tracked:
		return 0, nil
	}
	return s.Admit()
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
