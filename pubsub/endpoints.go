package pubsub

import (
	"context"
	"errors"
	"fmt"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
)

type handle = socket.Handle

// endpoints is what a Publisher and a Subscriber have in common.
type endpoints struct {
	handle
	socket *socket.Socket
	format filter.Format
	engine Session // nil for the built-in engines
}

func (c Config) newEndpoints(protocol mangos.ProtocolInfo) (endpoints, error) {
	sc, err := c.socket(protocol)
	if err != nil {
		return endpoints{}, err
	}
	s, err := socket.New(sc)
	return endpoints{handle: s.Handle(), socket: s, format: sc.Format}, err
}

// Listen adds an endpoint that accepts peers.
func (e *endpoints) Listen(ctx context.Context, url string) error {
	return e.open(ctx, url, socket.Listen)
}

// Dial adds an endpoint that connects in the background, and again whenever
// its link ends. If it leads to a Mangrove peer that another endpoint has a link
// with, it stands by, and resumes that link when it breaks.
func (e *endpoints) Dial(ctx context.Context, url string) error { return e.open(ctx, url, socket.Dial) }

// DialAll is Dial for every address of the URL's host, which it looks up ten times in a
// StallTimeout. An address that leaves the name keeps its link, and is not dialled again.
// If the publisher at one that joins later has begun, a subscriber gets [ErrGap].
func (e *endpoints) DialAll(ctx context.Context, url string) error {
	return e.open(ctx, url, socket.DialAll)
}

// Remove closes an endpoint, given as it was opened or as Addrs shows it. A subscriber still
// hands out what has arrived, unless it gives that back to a backlog. A publisher first waits until the subscribers
// there have received all that was published, or until ctx ends. Unless it has a Store, they
// then get [ErrGap], since the stream goes on without them. A link for which another
// endpoint stands by moves there, and loses nothing.
func (e *endpoints) Remove(ctx context.Context, url string) error {
	if e.engine != nil {
		return errOneEndpoint
	}
	return e.socket.Remove(ctx, url)
}

var errOneEndpoint = fmt.Errorf("a socket with an Engine has just one endpoint: %w", errors.ErrUnsupported)

// openFirst opens a constructor's URL, unless that is empty.
func (e *endpoints) openFirst(ctx context.Context, url string, listen bool) error {
	switch {
	case url == "":
		return ctx.Err()
	case listen:
		return e.Listen(ctx, url)
	}
	return e.Dial(ctx, url)
}

func (e *endpoints) open(ctx context.Context, url string, verb socket.Verb) error {
	switch {
	case e.engine != nil:
		return errOneEndpoint
	case address.Engine(url) != "":
		return fmt.Errorf("%s needs an engine, and so must be the constructor's URL in a program that imports "+
			"github.com/mangrove-sp/mangrove/pubsub/%s", address.Redact(url), address.Engine(url))
	}
	return e.socket.Open(ctx, url, verb)
}

// Addr returns the URL of the first endpoint, or "" if there is none. A listener's can be
// dialled: it has the real port in place of 0.
func (e *endpoints) Addr() string { return e.socket.Addr() }

// Addrs is like Addr, for every endpoint in the order of their opening.
func (e *endpoints) Addrs() []string { return e.socket.Addrs() }

// Stats returns the figures so far. It also works after Close.
func (e *endpoints) Stats() Stats { return e.socket.Stats() }

func (e *endpoints) waitPeers(ctx context.Context, n int) error {
	if e.engine == nil {
		return e.socket.WaitPeers(ctx, n)
	}
	return e.callEngine(ctx, func(ctx context.Context) error { return e.engine.WaitPeers(ctx, n) })
}

// callEngine ends a call to the engine when the socket closes.
func (e *endpoints) callEngine(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.socket.Context(), cancel)()
	if !e.socket.Closing() {
		if err := call(ctx); err == nil || !e.socket.Closing() {
			return err
		}
	}
	return ErrClosed
}
