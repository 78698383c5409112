package endpoint

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
)

// GetOption adds the two options by which a stock program shares a WebSocket
// listener's port with other HTTP handlers. It asks for them before Listen.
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
		path, _, _ := strings.Cut(l.addr.Path, "?")
		l.mux = http.NewServeMux()
		l.mux.Handle(path, l)
	}
	return l.mux, nil
}

func (l *listener) serveMux(ln net.Listener, s Settings) {
	if l.addr.TLS {
		ln = tls.NewListener(ln, s.TLS)
	}
	server := http.Server{Handler: l.mux, ReadHeaderTimeout: s.HandshakeTimeout}
	_ = server.Serve(ln) // it ends when Close closes ln
	_ = server.Close()
}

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
