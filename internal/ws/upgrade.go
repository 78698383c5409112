package ws

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gobwas/ws"
	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A client offers the server's protocol name with the first suffix or, so that a stock
// listener refuses it, with the second.
const protocolSuffix, trackedSuffix = ".sp.nanomsg.org", ".tracked.mangrove"

// An Offer is the kinds of link that a dialler takes.
type Offer int

// The offers.
const (
	PlainOnly Offer = iota
	Either
	TrackedOnly
)

// A dialler offers a tracked link by this header, and a listener accepts by echoing it.
const trackedKey, trackedValue = "Mangrove-Link", "1"

var trackedHeader = ws.HandshakeHeaderString(trackedKey + ": " + trackedValue + "\r\n")

func isTracked(key, value []byte) bool {
	return strings.EqualFold(string(key), trackedKey) && string(value) == trackedValue
}

const maxHTTPHeader = 32 << 10

func limited(from io.Reader, to io.Writer) io.ReadWriter {
	return struct {
		io.Reader
		io.Writer
	}{io.LimitReader(from, maxHTTPHeader), to}
}

// Dial upgrades c to a WebSocket for the given host and request URI.
func Dial(c net.Conn, host, uri string, proto mangos.ProtocolInfo, limit int, offer Offer) (*Conn, error) {
	target, _ := url.ParseRequestURI(uri) // address.Parse has checked it
	target.Host = host
	var refusal error
	tracked := false
	d := ws.Dialer{
		OnHeader: func(key, value []byte) error {
			tracked = tracked || offer != PlainOnly && isTracked(key, value)
			return nil
		},
		Protocols: []string{proto.PeerName + protocolSuffix},
		OnStatusError: func(status int, _ []byte, response io.Reader) {
			var text []byte
			if r, err := http.ReadResponse(bufio.NewReader(response), nil); err == nil {
				text, _ = io.ReadAll(io.LimitReader(r.Body, 200))
				_ = r.Body.Close()
			}
			if target.RawQuery != "" { // a server may quote the request
				text, _, _ = bytes.Cut(text, []byte("?"))
			}
			why := fmt.Sprintf("the listener refused the WebSocket with %d %s: %q", status, http.StatusText(status), bytes.TrimSpace(text))
			if status == http.StatusBadRequest {
				why = fmt.Sprintf("this %s socket needs %s, and %s", wire.ProtocolName(proto.Self), wire.ProtocolName(proto.Peer), why)
			}
			refusal = statusError(why)
		},
	}
	if offer != PlainOnly {
		d.Header = trackedHeader
	}
	if offer == TrackedOnly {
		d.Protocols[0] = proto.PeerName + trackedSuffix
	}
	rest, handshake, err := d.Upgrade(limited(c, c), target)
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

// A statusError is a refused upgrade, which is ErrBadProto to a mangos program.
type statusError string

func (e statusError) Error() string { return string(e) }
func (statusError) Unwrap() error   { return mangos.ErrBadProto }

// A Server decides on upgrades.
type Server struct {
	Proto  mangos.ProtocolInfo
	Path   string // empty if an HTTP server has matched it already
	Admits func(origin string) bool
	// PingEvery is for browsers, which can't ping by themselves. They alone send an
	// origin; libnanomsg would take a ping for a message.
	PingEvery time.Duration
	Limit     int
	Track     bool
	// Admit is asked last, and only for a plain link. It gives the HTTP status for a refusal.
	Admit func() (status int, err error)
}

// A request is what the listener needs to know of an upgrade request.
type request struct {
	path, origin, offer string
	tracked             bool
}

// Accept answers the upgrade request that comes on c.
func (s Server) Accept(c net.Conn) (*Conn, error) {
	var r request
	var refusal error
	u := ws.Upgrader{
		OnRequest: func(target []byte) error {
			r.path = string(target)
			return nil
		},
		OnHeader: func(key, value []byte) error {
			if r.tracked = r.tracked || s.Track && isTracked(key, value); string(key) == "Origin" {
				r.origin = string(value)
			}
			return nil
		},
		Protocol: func(offer []byte) bool {
			r.offer = string(offer)
			return s.speaks(r.offer, true) // the header may come later, so judge looks again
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
	var response bytes.Buffer
	_, err := u.Upgrade(limited(c, &response))
	if errors.Is(err, ws.ErrHandshakeUpgradeRequired) { // stock listeners answer 400, not 426
		response = *bytes.NewBufferString("HTTP/1.1 400 Bad Request\r\nSec-WebSocket-Version: 13\r\nContent-Length: 0\r\n\r\n")
	}
	if _, failed := response.WriteTo(c); refusal != nil {
		return nil, refusal
	} else if err = cmp.Or(err, failed); err != nil {
		return nil, fmt.Errorf("WebSocket upgrade: %w", err)
	}
	w := New(c, ws.StateServerSide, nil, s.Limit)
	if w.Tracked, w.pings = r.tracked, r.origin != "" && !r.tracked; w.pings {
		w.keepPinging(s.PingEvery)
	}
	return w, nil
}

func (s Server) speaks(offer string, tracked bool) bool {
	return offer == s.Proto.SelfName+protocolSuffix || tracked && offer == s.Proto.SelfName+trackedSuffix
}

// judge decides on an upgrade, and gives the HTTP status for a refusal.
func (s Server) judge(r request) (status int, err error) {
	switch {
	case s.Path != "" && !pathMatches(s.Path, r.path):
		return http.StatusNotFound, errors.New("nothing is served at this path")
	case !s.speaks(r.offer, r.tracked):
		return http.StatusBadRequest, fmt.Errorf("%w: the listener speaks %s, and the dialler asked for %.40q",
			mangos.ErrBadProto, wire.ProtocolName(s.Proto.Self), r.offer)
	case r.origin != "" && !s.Admits(r.origin):
		return http.StatusForbidden, fmt.Errorf("the web origin %.80q is not listed in Origins", r.origin)
	case r.tracked:
		return 0, nil
	}
	return s.Admit()
}

// pathMatches follows stock mangos: a path that ends in a slash also serves
// all below it.
func pathMatches(served, asked string) bool {
	served, asked = Path(served), Path(asked)
	return asked == served || strings.HasSuffix(served, "/") && strings.HasPrefix(asked, served)
}

// Path returns the unescaped path of a request's target, which nng may leave empty.
func Path(target string) string {
	u, err := url.ParseRequestURI(target)
	if err != nil {
		u, err = url.ParseRequestURI("/" + target)
	}
	if err != nil {
		return target
	}
	return cmp.Or(u.Path, "/")
}
