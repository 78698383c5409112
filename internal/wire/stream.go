package wire

import "errors"

// A Stream moves runs between the two ends of a link, and knows nothing of
// their roles. One goroutine at a time reads; every other method may be called
// from anywhere.
type Stream interface {
	Source
	// Write sends a run with tcp's headers, waiting as long as it takes. It first
	// finishes a run that Offer has begun, which is all that an empty run asks.
	Write(Run) error
	// Offer is Write without the waiting. tail, which may be nil, is the end of
	// the run's last frame. The stream keeps no reference to it.
	Offer(run Run, tail []byte) Outcome
	// Written is a mark that grows while the stream takes data.
	Written() int64
	// Close frees blocked calls. Read then ends with cause, or with io.EOF for nil.
	Close(cause error)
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

// An Outcome is what became of an offer.
type Outcome uint8

// The outcomes.
const (
	Declined Outcome = iota // nothing was taken
	Begun                   // all was taken, and the next Write sends the rest
	Sent
)

// ErrInterrupted is the result of Source.Interrupt.
var ErrInterrupted = errors.New("read interrupted")

// A Miss is an error from Read or Write that costs messages but leaves the
// link usable.
type Miss struct {
	Cause        error
	Count, Bytes int64 // what a Write has lost, if that is known not to be the whole run
}

func (m *Miss) Error() string { return m.Cause.Error() }

// ErrScribbled is why a peer is dropped that has broken the rules of shared memory.
var ErrScribbled = errors.New("the peer has damaged the shared memory")
