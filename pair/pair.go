// Package pair links two sockets in full duplex, in order and without silent
// loss.
//
// One side calls [Listen] and the other [Dial]; either may start first, and
// messages wait for the peer. The peer can also be a PAIR socket of nanomsg,
// nng or mangos. URLs are tcp://, ipc://, tls+tcp://, ws://, wss:// or inproc://.
package pair

import (
	"context"
	"iter"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/compat"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// Types that pair shares with the other patterns.
type (
	// Link holds TLS, limits, timeouts and logging.
	Link = transport.Link
	// Peer is the other end of a link.
	Peer = transport.Peer
	// Event is a connect, a disconnect or a failed attempt.
	Event = transport.Event
	// Stats are a socket's figures.
	Stats = transport.Stats
	// GapError says where messages may be missing, and why.
	GapError = transport.GapError
	// LossError says how much was not delivered, and why.
	LossError = transport.LossError
)

// The kinds of [Event].
const (
	Connected    = transport.Connected
	Disconnected = transport.Disconnected
	Failed       = transport.Failed
)

// Errors to test with [errors.Is].
var (
	// ErrClosed comes from any call after Close.
	ErrClosed error = socket.ErrClosed
	// ErrTooLarge reports a message over Link.MaxSize.
	ErrTooLarge = wire.ErrTooLarge
	// ErrGap marks a place where messages may be missing; see [GapError].
	ErrGap = transport.ErrGap
	// ErrLost comes from Flush and Close; see [LossError].
	ErrLost = transport.ErrLost
	// ErrCutOff is the cause of a loss or a disconnect when a peer that took
	// nothing for StallTimeout was given up.
	ErrCutOff = outbox.ErrCutOff
	// ErrPeerLeft is the cause of a loss when a peer left too soon, and the error
	// of calls that need a peer after UntilClose has ended the stream.
	ErrPeerLeft = outbox.ErrPeerLeft
)

// Config makes sockets. Its zero value works.
type Config struct {
	Link

	// Pair1 speaks PAIR1, nng's default, instead of PAIR0. Both sides must
	// agree. Its four-byte header counts towards MaxSize.
	Pair1 bool
	// UntilClose ends the conversation when the first peer leaves, instead of
	// waiting for another. After the last message, Recv returns io.EOF, Messages
	// ends and Scan returns nil; Send fails.
	UntilClose bool
}

// A Socket is one end of a pair. All its methods may be called concurrently.
type Socket struct {
	handle
	socket *socket.Socket
}

type handle = socket.Handle

// Listen returns a socket with default settings that listens on url.
func Listen(ctx context.Context, url string) (*Socket, error) { return Config{}.Listen(ctx, url) }

// Dial returns a socket with default settings that dials url.
func Dial(ctx context.Context, url string) (*Socket, error) { return Config{}.Dial(ctx, url) }

// Listen returns a socket that accepts one peer at a time on url, and turns
// others away. The context bounds only this call.
func (c Config) Listen(ctx context.Context, url string) (*Socket, error) {
	return c.open(ctx, url, socket.Listen)
}

// Dial returns a socket that connects to url in the background, and again
// whenever the link ends. The context bounds only this call.
func (c Config) Dial(ctx context.Context, url string) (*Socket, error) {
	return c.open(ctx, url, socket.Dial)
}

func (c Config) socket() socket.Config {
	protocol := socket.Pair0
	if c.Pair1 {
		protocol = socket.Pair1
	}
	return socket.Config{Link: c.Link, Protocol: protocol, UntilClose: c.UntilClose}
}

func (c Config) open(ctx context.Context, url string, verb socket.Verb) (*Socket, error) {
	s, err := socket.New(c.socket())
	if err != nil {
		return nil, err
	}
	if err := s.Open(ctx, url, verb); err != nil {
		_ = s.Shutdown(ctx) // it has accepted nothing
		return nil, err
	}
	return &Socket{s.Handle(), s}, nil
}

// NewSocket is a drop-in for mangos's pair.NewSocket, with a Close that delivers.
func NewSocket() (mangos.Socket, error) { return Config{}.NewSocket() }

// NewSocket is like the function of that name, with c's settings.
func (c Config) NewSocket() (mangos.Socket, error) { return compat.New(c.socket()) }

// Send copies a message into the send buffer, where it waits if there is no
// peer yet. While the buffer is full Send waits, until ctx ends. An error means
// that the message was not accepted.
func (s *Socket) Send(ctx context.Context, payload []byte) error {
	return s.socket.Send(ctx, "", payload)
}

// Recv waits for the next message, which is yours to keep. After [ErrGap] or a
// context's error, which consumes nothing, it can be called again. The message
// counts as taken at the next call, or at Drain or Close.
func (s *Socket) Recv(ctx context.Context) ([]byte, error) {
	_, payload, _, _, err := s.socket.Inbox().Recv(ctx)
	if err != nil {
		return nil, s.socket.Explain(err)
	}
	return payload, nil
}

// Messages yields what Recv returns. It goes on after [ErrGap] and ends after
// any other error. Leaving the loop loses nothing that wasn't yielded.
func (s *Socket) Messages(ctx context.Context) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		s.socket.Loop(func(h *socket.Hand) {
			for {
				if _, payload, _, _, err := h.Recv(ctx); err == nil {
					if !yield(payload, nil) {
						return
					}
				} else if socket.Finished(err) || !yield(nil, s.socket.Explain(err)) || socket.Final(err) {
					return
				}
			}
		})
	}
}

// Scan calls f for each message until f or the socket returns an error,
// [ErrGap] included, and can then be called again. It copies nothing: f must
// not change payload, nor use it after it returns.
func (s *Socket) Scan(ctx context.Context, f func(payload []byte) error) error {
	return s.socket.Scan(ctx, func(_, payload []byte) error { return f(payload) })
}

// WaitPeer waits until a peer is connected.
func (s *Socket) WaitPeer(ctx context.Context) error { return s.socket.WaitPeers(ctx, 1) }

// Flush waits until everything sent so far has left the send buffer, and so
// for a peer if need be. It returns [ErrLost] if, since the last such report,
// a link ended before the peer had all that was meant for it.
func (s *Socket) Flush(ctx context.Context) error { return s.socket.Flush(ctx) }

// WaitTaken waits until the peer's program has taken everything sent so far,
// however slow it is. It returns [ErrLost] if a peer left without doing so. A
// peer on a plain link counts as it does for Flush.
func (s *Socket) WaitTaken(ctx context.Context) error { return s.socket.WaitTaken(ctx) }

// Drain lets nothing new in, hands out what has arrived, and then ends the
// stream as UntilClose does. Under a Name it gives back what the peer will offer
// to this socket's successor. Send works until Close, which must still follow.
func (s *Socket) Drain() { s.socket.Drain() }

// Addr returns the socket's URL. A listener's has the real port in place of 0.
func (s *Socket) Addr() string { return s.socket.Addr() }

// Stats returns the figures so far. It also works after Close.
func (s *Socket) Stats() Stats { return s.socket.Stats() }

// Close delivers what was sent, also to a peer that is still connecting, and
// releases everything. It gives up after StallTimeout without progress, and
// then returns [ErrLost] with how much was left. Further calls return the same
// result.
func (s *Socket) Close() error { return s.Shutdown(context.Background()) }

// Shutdown is Close with a bound of your own: when ctx ends, it breaks the
// link, which gives the peer [ErrGap], and reports what was left.
func (s *Socket) Shutdown(ctx context.Context) error { return s.socket.Shutdown(ctx) }
