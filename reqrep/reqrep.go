// Package reqrep makes calls: a [Client] sends a request, and gets the reply of one [Server].
//
// Any number of calls may be under way. A broken link neither loses a call nor runs it
// twice. A peer can also be a REQ or REP socket of nanomsg, nng or mangos, with weaker
// guarantees. URLs are tcp://, ipc://, tls+tcp://, ws://, wss:// or inproc://.
package reqrep

import (
	"cmp"
	"context"

	"github.com/mangrove-sp/mangrove/internal/exchange"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// Types that reqrep shares with the other patterns.
type (
	// Link holds TLS, limits, timeouts and logging.
	Link = transport.Link
	// Peer is the other end of a link.
	Peer = transport.Peer
	// Event is a connect, a disconnect or a failed attempt.
	Event = transport.Event
	// Stats are a socket's figures.
	Stats = transport.Stats
	// RemoteError is the error of a server's handler, as its caller gets it.
	RemoteError = transport.RemoteError
)

// Errors to test with [errors.Is].
var (
	// ErrClosed comes from any call after Close.
	ErrClosed error = socket.ErrClosed
	// ErrTooLarge reports a request over Link.MaxSize.
	ErrTooLarge = wire.ErrTooLarge
	// ErrUnknown reports a call that may or may not have run, since its server is gone
	// or its client was closed.
	ErrUnknown = exchange.ErrUnknown
)

// A Request is what a handler is given. Its payload is yours to keep.
type Request struct {
	Payload []byte
	Peer    *Peer // the client
}

// Config makes clients and servers. Its zero value works, and one value can serve both.
type Config struct {
	Link

	// Reverse makes the client listen and the server dial.
	Reverse bool
	// Workers is how many calls a server runs at once. The default is 256.
	Workers int
	// Retry makes a client send a call again where it would return [ErrUnknown], until the
	// call's context ends. So it is for calls that may safely run twice.
	Retry bool
}

func (c Config) exchange(url string, listen bool) exchange.Config {
	return exchange.Config{Link: c.Link, URL: url, Listen: listen, Workers: cmp.Or(c.Workers, 256), Retry: c.Retry}
}

// A Client spreads its calls over its servers. All its methods may be called concurrently.
type Client struct {
	transport.Endpoints
	calls *exchange.Client
}

// NewClient returns a client with default settings that dials url.
func NewClient(ctx context.Context, url string) (*Client, error) { return Config{}.NewClient(ctx, url) }

// NewClient returns a client that dials url in the background, or listens on it under
// Reverse. With an empty url it has no endpoint yet. The context bounds only this call.
func (c Config) NewClient(ctx context.Context, url string) (*Client, error) {
	calls, err := exchange.NewClient(ctx, c.exchange(url, c.Reverse))
	if err != nil {
		return nil, err
	}
	return &Client{calls, calls}, nil
}

// Call waits for a server that has room, and returns its reply, which is yours to keep.
// The handler's context has ctx's deadline, and ends when ctx does; Call then returns ctx's
// error at once. A handler's error is a [*RemoteError]. See also [ErrUnknown].
func (c *Client) Call(ctx context.Context, payload []byte) ([]byte, error) {
	return c.calls.Call(ctx, payload)
}

// WaitServers waits until n servers are connected.
func (c *Client) WaitServers(ctx context.Context, n int) error { return c.calls.WaitPeers(ctx, n) }

// Close ends the calls that are under way with [ErrClosed], and releases everything.
func (c *Client) Close() error { return c.calls.Close() }

// A Server answers the calls of its clients, which take turns. All its methods may be
// called concurrently.
type Server struct {
	transport.Endpoints
	calls *exchange.Answerer
}

// NewServer returns a server with default settings that listens on url.
func NewServer(ctx context.Context, url string) (*Server, error) { return Config{}.NewServer(ctx, url) }

// NewServer returns a server that listens on url, or dials it under Reverse. With an empty
// url it has no endpoint yet. The context bounds only this call.
func (c Config) NewServer(ctx context.Context, url string) (*Server, error) {
	calls, err := exchange.NewAnswerer(ctx, c.exchange(url, !c.Reverse), socket.Rep)
	if err != nil {
		return nil, err
	}
	return &Server{calls, calls}, nil
}

// Serve calls f for each request, on up to Config.Workers goroutines. The caller gets f's
// reply, or the text of its error or panic. f's context has the values of ctx, but ends only
// with the call.
//
// When ctx ends, Serve closes the server and returns ctx's error. After a Close from
// elsewhere it returns nil.
func (s *Server) Serve(ctx context.Context, f func(context.Context, Request) ([]byte, error)) error {
	return s.calls.Serve(ctx, func(ctx context.Context, t exchange.Task) ([]byte, error) { return f(ctx, Request{t.Payload, t.Peer}) })
}

// Close gives back the calls that have not begun, which go to another server. It finishes
// the others and releases everything, so it must not be called from a handler.
func (s *Server) Close() error { return s.Shutdown(context.Background()) }

// Shutdown is Close with a bound of your own: when ctx ends, it cancels the running calls,
// whose callers get [ErrUnknown].
func (s *Server) Shutdown(ctx context.Context) error { return s.calls.Shutdown(ctx) }
