package pubsub

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/compat"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// Types that pubsub shares with the other patterns.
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
	// ErrBadTopic reports a separator in a topic or a pattern, or patterns beyond the
	// limits of FilterAtSource.
	ErrBadTopic = filter.ErrBadTopic
	// ErrGap marks a place where messages may be missing; see [GapError].
	ErrGap = transport.ErrGap
	// ErrLost comes from Flush and Close; see [LossError].
	ErrLost = transport.ErrLost
	// ErrRefused comes from Flush, and from Publish once the send buffer is full, while an
	// engine's stream takes no messages. Those that were accepted are kept, and tried again.
	ErrRefused = transport.ErrRefused
	// ErrCutOff is the cause of a loss or a disconnect when a peer that took
	// nothing for StallTimeout was given up.
	ErrCutOff = outbox.ErrCutOff
	// ErrPeerLeft is the cause of a loss when a peer left too soon, and the error
	// of calls that need a peer after UntilClose has ended the stream.
	ErrPeerLeft = outbox.ErrPeerLeft
)

// Config makes publishers and subscribers. Its zero value works, and one value
// can serve both: each ignores the fields that are only for the other.
type Config struct {
	Link

	// Engine carries the messages. With nil, the URL picks SP, mem:// or an engine that
	// has been imported.
	Engine Engine
	// Reverse makes the subscriber listen and the publisher dial.
	Reverse bool

	// Separator is the one byte between topic and payload. The default is "|".
	Separator string
	// Raw has no separator, for peers whose topics are bare prefixes. Publish
	// joins topic and payload, a received message is all payload, and each
	// pattern is a bare prefix, in which * is a byte like any other.
	Raw bool

	// FilterAtSource makes a subscriber send its patterns to tracked publishers, which then
	// send only what those match. It may have 10,000 patterns of 255 bytes. It still filters
	// for itself, so a plain publisher or an Engine changes nothing.
	FilterAtSource bool
	// Permit returns the patterns of all that a subscriber may be sent, retained and stored
	// messages included; with none it gets nothing. A publisher calls it concurrently, for each
	// link that Accept has let through. What is withheld from a subscriber counts as taken
	// by it. Decide by Peer.Cert: a name is only a claim.
	Permit func(*Peer) []string

	// Backlog makes a publisher keep each message until some subscriber has taken
	// it. A new one starts at the first that none has. While there is none, Publish
	// waits once the send buffer is full.
	Backlog bool
	// Drop keeps Publish from ever waiting. A subscriber that falls a whole send
	// buffer behind skips to the newest message. The publisher counts what it
	// skips, and on a tracked link the subscriber gets [ErrGap].
	Drop bool
	// Retain gives each new subscriber the last message of every topic, and then
	// the live stream. With Drop, one that has skipped gets the last message of
	// each topic that it skipped. See also [Subscriber.Subscribe] and [Publisher.Forget].
	Retain bool
	// RetainBytes bounds the retained messages, at 16 MiB by default. At the
	// bound, the topics that were published least recently are forgotten.
	RetainBytes int

	// Store is a directory in which a publisher keeps its stream, so that the messages,
	// their numbers, the places of names, a backlog and retained values outlive the
	// process. It is made if it is missing. A subscriber that lags reads from disk, and
	// holds nobody up.
	Store string
	// StoreBytes bounds the store, at 1 GiB by default, and StoreAge its messages' age,
	// by default not at all. At a bound the oldest messages go, and a subscriber that
	// needs them gets [ErrGap]. Under Backlog none goes that is not taken, and Publish waits.
	// They also bound a stream that a durable engine creates.
	StoreBytes int64
	StoreAge   time.Duration
	// Start is where a subscriber begins in each stored stream, unless its Name has a place
	// there. If that can't be met, it gets [ErrGap] first.
	Start Start

	// UntilClose ends a subscriber's stream once each endpoint that it dials has
	// had a publisher and all publishers have left. After the last message, Recv
	// returns io.EOF, Messages ends and Scan returns nil.
	UntilClose bool
	// ManualAck makes a message count as taken only by [Subscriber.Ack]. Use it
	// when the work goes on after the loop's body has returned, as in a pool.
	ManualAck bool
}

func (c Config) socket(protocol mangos.ProtocolInfo) (socket.Config, error) {
	separator := cmp.Or(c.Separator, "|")
	sc := socket.Config{Link: c.Link, Protocol: protocol, Format: filter.Format{Sep: separator[0], Raw: c.Raw}}
	switch {
	case len(separator) != 1:
		return sc, fmt.Errorf("the separator is %q, and must be one byte", separator)
	case c.Raw && c.Separator != "":
		return sc, errors.New("Config.Raw has no separator, so it can't be combined with Separator")
	case c.Backlog && (c.Drop || c.Retain):
		return sc, errors.New("Config.Backlog keeps every message, so it can't be combined with Drop or Retain")
	case c.RetainBytes < 0:
		return sc, errors.New("Config.RetainBytes is negative; a limit can be raised, but not turned off")
	case protocol == socket.Sub:
		sc.UntilClose, sc.ManualAck, sc.Start = c.UntilClose, c.ManualAck, socket.Start(c.Start).Wire()
		sc.AtSource = c.FilterAtSource && c.Engine == nil
		return sc, nil
	case c.Permit != nil && c.Engine != nil:
		return sc, fmt.Errorf("an Engine hides its subscribers, so Permit can't hold: %w", errors.ErrUnsupported)
	}
	var err error
	if sc.Store, err = c.store(); err != nil {
		return sc, err
	}
	sc.Backlog, sc.Drop, sc.Permit = c.Backlog, c.Drop, c.Permit
	if c.Drop {
		// The buffer has to ride out a healthy subscriber's pauses.
		sc.SendBuffer = cmp.Or(sc.SendBuffer, 16<<20)
	}
	if c.Retain {
		sc.Retain = cmp.Or(c.RetainBytes, 16<<20)
	}
	return sc, nil
}

// NewPubSocket is a drop-in for mangos's pub.NewSocket, with back-pressure and
// a Close that delivers.
func NewPubSocket() (mangos.Socket, error) { return Config{}.NewPubSocket() }

// NewSubSocket is a drop-in for mangos's sub.NewSocket that drops nothing.
func NewSubSocket() (mangos.Socket, error) { return Config{}.NewSubSocket() }

// NewPubSocket is like the function of that name, with c's Link, Backlog, Drop and
// Permit, whose patterns are bare prefixes here.
func (c Config) NewPubSocket() (mangos.Socket, error) { return c.dropIn(socket.Pub) }

// NewSubSocket is like the function of that name, with c's Link and FilterAtSource.
func (c Config) NewSubSocket() (mangos.Socket, error) { return c.dropIn(socket.Sub) }

func (c Config) dropIn(protocol mangos.ProtocolInfo) (mangos.Socket, error) {
	if c.Engine != nil || c.Retain || c.ManualAck || c.Store != "" || c.Start != (Start{}) {
		return nil, errors.New("a drop-in socket knows no topics, gaps or Ack, so it can't have an Engine, Retain, ManualAck, Store or Start")
	}
	sc, err := c.socket(protocol)
	if err != nil {
		return nil, err
	}
	return compat.New(sc)
}
