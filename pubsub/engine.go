package pubsub

import (
	"context"
	"strings"
	"sync"
)

// An Engine moves batches of messages between publishers and subscribers some
// other way than SP. [Publisher] and [Subscriber] keep their buffering,
// batching and filtering on top of it. Package enginetest checks an
// implementation.
//
// Both methods get the Config with its Link defaults filled in, and return an
// error for any option that the engine can't honour. Their context bounds only
// the call.
//
// The socket reports an engine's opening and closing. To report what happens in
// between, such as a lost connection and its return, an engine may call that
// Config's OnEvent, which is never nil. The socket fills in a missing Endpoint
// and Peer, logs any trouble and tells the program.
type Engine interface {
	OpenSender(ctx context.Context, url string, cfg Config) (Sender, error)
	OpenReceiver(ctx context.Context, url string, cfg Config, patterns []Pattern) (Receiver, error)
}

// A Session is what a [Sender] and a [Receiver] have in common. Its methods
// are called concurrently with the others.
type Session interface {
	// WaitPeers waits until n subscribers, or n publishers, are there.
	WaitPeers(ctx context.Context, n int) error
	// Close is called once, after the last Send or Receive has returned.
	Close() error
}

// A Sender is an engine's side of one publisher.
type Sender interface {
	Session
	// Send delivers a batch in order, and keeps no part of it. There is one call
	// at a time. After an error the batch is reported as possibly lost, and is
	// never offered again.
	Send(ctx context.Context, batch []Message) error
}

// A Receiver is an engine's side of one subscriber. It delivers each message
// that its patterns match once, and may deliver others.
type Receiver interface {
	Session
	// Receive waits for messages, which must stay valid until the next call.
	// There is one call at a time. An error becomes [ErrGap], after any messages
	// returned with it. Receive is then called again, and should wait until it
	// has recovered.
	Receive(ctx context.Context) ([]Message, error)
	// Subscribe returns once the patterns are in force.
	Subscribe(ctx context.Context, patterns []Pattern) error
	// Unsubscribe removes patterns.
	Unsubscribe(ctx context.Context, patterns []Pattern) error
}

// A DurableSender is a [Sender] to a stream that the engine stores, within Config.StoreBytes
// and StoreAge. Send returns nil only once the stream has all of the batch. While that refuses
// messages, Send keeps trying, and reports a Failed event whose error matches [ErrRefused].
// If it gives up only some of a batch, it may count those in a [*LossError].
type DurableSender interface {
	Sender
	// Limit returns the size of the largest message, topic included, and what sets it.
	Limit() (size int, reason string)
	// Confirmed counts the messages that the stream has had. It is called beside Send: a batch
	// can be megabytes, and Close waits for it only while this count grows.
	Confirmed() int64
}

// A DurableReceiver is a [Receiver] of such a stream, which honours Config.Name and Start.
// Its messages have a Seq, which rises for as long as Stream stays the same. An error that
// is a [*GapError] says how many were missed.
type DurableReceiver interface {
	Receiver
	// Stream identifies the numbering of what Receive has last returned, or will first. It is
	// not empty, and is never called beside Receive.
	Stream() string
	// Commit moves the Name's place, so that a successor starts after seq. It does nothing if
	// the place is further on, or the stream is no longer the present one. There is one
	// call at a time, and another after an error.
	Commit(ctx context.Context, stream string, seq uint64) error
}

var engines sync.Map

// Register makes an engine serve the URLs of a scheme, such as "nats", when Config.Engine
// is nil. An engine's package calls it, so that importing it is enough.
func Register(scheme string, engine Engine) { engines.Store(scheme, engine) }

// withEngine returns c with the engine that is to serve url, if any.
func (c Config) withEngine(url string) Config {
	scheme, _, _ := strings.Cut(url, "://")
	if engine, ok := engines.Load(strings.ToLower(scheme)); ok && c.Engine == nil {
		c.Engine = engine.(Engine)
	}
	return c
}

// A Pattern is one topic or, with Prefix, every topic that starts with Text.
// A prefix also matches a message with the empty topic whose payload starts so.
// For a subscriber's pattern with a * inside, an engine is given the prefix before that.
type Pattern struct {
	Text   string
	Prefix bool
}
