package wire

import (
	"context"
	"errors"
)

// A Stream is one link to one peer. One goroutine at a time reads and one at
// a time writes; every other method may be called from anywhere.
type Stream interface {
	Source
	Sink
}

// A Source is the receiving half of a link.
type Source interface {
	// Read waits for at least one whole frame. The caller releases the run's
	// buffer. A clean end is io.EOF.
	Read() (Run, error)
	// Interrupt makes the current or the next wait in Read return
	// ErrInterrupted. Nothing is lost.
	Interrupt()
	// HungUp reports whether the peer is known to be gone, even though Read
	// may have frames left.
	HungUp() bool
}

// A Sink is the sending half of a link. Runs given to it have plain headers.
type Sink interface {
	// Write sends a run, waiting as long as it takes.
	Write(Run) error
	// TryWrite sends a run if that needs no waiting. After false, the next
	// call is Write with the same run.
	TryWrite(Run) bool
	// Progress returns a mark that changes whenever the peer takes data, and
	// the number of bytes written that are known not to have reached it.
	Progress() (mark int64, undelivered int)
	// Finish marks the clean end of the stream and waits until it has arrived.
	Finish()
	// Abort ends the link so that the peer can tell that it broke.
	Abort()
	// Close ends the link in good order and frees blocked calls. It returns
	// the cause if a write found the link broken, which hides that from Read.
	Close() error
}

// A Bypass is a Sink that may take a frame straight from the sender's memory.
type Bypass interface {
	CanBypass() bool
	// Bypass is TryWrite for one frame in two parts. After false, the next run
	// must start with that frame.
	Bypass(head, payload []byte) bool
}

// ErrInterrupted is the result of Source.Interrupt.
var ErrInterrupted = errors.New("read interrupted")

// ErrTalked is why a publisher drops a subscriber that sends to it.
var ErrTalked = errors.New("a subscriber sent data, which SP forbids")

var errAborted = errors.New("the sender broke the link")

// A Skip is an error from Read or Write that costs messages but leaves the
// link usable.
type Skip struct{ Cause error }

func (s *Skip) Error() string { return s.Cause.Error() }

// Scheme goes before a URL to reach the buffered transports without changing
// what the public schemes mean to other mangos sockets.
const Scheme = "mangrove://"

// Private mangos options, by which a socket and a transport find each other.
const (
	OptionOwner  = "MANGROVE-OWNER"  // of a socket: its Owner
	OptionLink   = "MANGROVE-LINK"   // of a socket: its transport.Link
	OptionStream = "MANGROVE-STREAM" // of a pipe: its Stream
	OptionPeer   = "MANGROVE-PEER"   // of a pipe: its *transport.Peer
)

// An Owner is a socket as its transports see it. It supplies what mangos
// lacks: cancellation, and somewhere to report a failed attempt.
type Owner interface {
	// Context ends when the socket wants no more peers.
	Context() context.Context
	// Hold keeps the socket's Close from returning until release is called.
	// It fails once the context has ended.
	Hold() (release func(), ok bool)
	// Failed reports that a peer at addr did not become a link of endpoint.
	Failed(endpoint, addr string, cause error)
}
