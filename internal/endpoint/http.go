package endpoint

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/mangrove-sp/mangrove/internal/ws"
)

// GetOption adds the two options by which a stock program shares a WebSocket
// listener's port with other HTTP handlers.
func (l *listener) GetOption(name string) (any, error) {
	if !l.addr.WS || name != optionMux && name != optionHandler {
		return l.options.GetOption(name)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if name == optionHandler {
		l.embedded = true
		return http.Handler(l), nil
	}
	if l.mux == nil {
		l.mux = http.NewServeMux()
		l.mux.Handle((&url.URL{Path: ws.Path(l.addr.Path)}).EscapedPath(), l)
	}
	return l.mux, nil
}

// route gives a new connection to the handshake or, once there is a mux, to an
// HTTP server.
func (l *listener) route(raw net.Conn) {
	l.mu.Lock()
	mux := l.mux
	l.mu.Unlock()
	if mux == nil {
		l.welcome(raw)
		return
	}
	s := l.settings()
	if l.toMux == nil {
		l.toMux = newDoor[net.Conn](l.ctx)
		server, ln := http.Server{Handler: mux, ReadHeaderTimeout: s.HandshakeTimeout}, webListener{l.toMux, raw.LocalAddr()}
		l.work.Go(func() {
			_ = server.Serve(ln) // it ends with the listener
			_ = server.Close()
		})
	}
	if l.addr.TLS {
		raw = tls.Server(raw, s.TLS)
	}
	l.toMux.offer(raw)
}

type webListener struct {
	*door[net.Conn]
	addr net.Addr
}

func (w webListener) Addr() net.Addr { return w.addr }
func (w webListener) Close() error   { w.cancel(); return nil }

// ServeHTTP takes the connection back from an HTTP server and gives it the
// same handshake as any other.
func (l *listener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request bytes.Buffer
	r.Body, r.ContentLength = http.NoBody, 0
	if l.ctx.Err() != nil || r.Write(&request) != nil {
		http.NotFound(w, r)
		return
	}
	c, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, "a WebSocket needs HTTP/1.1", http.StatusBadRequest)
		return
	}
	l.welcome(&hijacked{Conn: c, in: io.MultiReader(&request, c), state: r.TLS})
}

// A hijacked connection reads its request again.
type hijacked struct {
	net.Conn
	in    io.Reader
	state *tls.ConnectionState
}

func (h *hijacked) Read(p []byte) (int, error) { return h.in.Read(p) }
