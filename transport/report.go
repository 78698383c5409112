package transport

import (
	"errors"
	"fmt"
	"time"
)

// An Event is a change in a socket's links.
type Event struct {
	Kind     EventKind
	Endpoint string // the URL listened on or dialled
	Peer     *Peer
	Err      error // the cause; nil for a connect and for a clean disconnect
}

// EventKind says what happened.
type EventKind string

// The kinds of event.
const (
	Connected    EventKind = "connected"
	Disconnected EventKind = "disconnected"
	Failed       EventKind = "failed" // an attempt did not become a link
)

// Traffic counts messages, and the bytes of their bodies. The books balance:
//
//	Accepted = Sent + Waiting + Dropped + Lost
type Traffic struct {
	Accepted     int64 // for sending, retained values included
	Sent         int64 // handed to the operating system or the engine; falls if a tracked peer turns out not to have them
	SentBytes    int64
	Waiting      int64 // in the send buffer
	WaitingBytes int64
	Dropped      int64 // skipped by a lagging subscriber, under Drop
	Lost         int64 // given up, or left untaken by a tracked peer, and not sent again

	Received      int64 // read from the link, before filtering
	ReceivedBytes int64
	Filtered      int64 // received, and matched by no pattern
	Gaps          int64
}

// Stats are a socket's figures since it was made. Its Traffic is the sum over
// all peers, past and present, so a message for three subscribers counts three
// times. Messages that wait for a first peer count once.
type Stats struct {
	Traffic
	Endpoints  []EndpointStats // in the order of their opening
	Peers      []PeerStats     // connected now, oldest first
	Discarded  int64           // messages published with nobody connected
	Evicted    int64           // retained values forgotten at the bound
	CutOff     int64           // peers given up because they took nothing
	Left       int64           // links that have ended, for any reason
	Reconnects int64           // links made by a dialler that had one before
}

// PeerStats are the figures of one link.
type PeerStats struct {
	Peer     *Peer
	Endpoint string
	Traffic
	// Lag is how many messages the subscriber has not yet taken; for a pair, the peer.
	// On a plain link a sender counts those that it has not sent, and a subscriber none.
	Lag int64
	// RoundTrip is measured with each heartbeat, and is 0 on a plain link.
	RoundTrip time.Duration
	// LastHeard is when anything last came. It is zero for a plain peer that has sent nothing.
	LastHeard time.Time
}

// EndpointStats say how one URL that is listened on or dialled fares.
type EndpointStats struct {
	URL   string
	State EndpointState
	Links int
	Err   error // of the last attempt that failed or link that broke, however long ago
}

// An EndpointState is what an endpoint is doing.
type EndpointState string

// The states.
const (
	Listening EndpointState = "listening"
	Dialling  EndpointState = "dialling" // it has no link
	Linked    EndpointState = "linked"   // it has dialled, and has at least one
	Standby   EndpointState = "standby"  // it leads to a peer that another endpoint has a link with
	Closed    EndpointState = "closed"
)

// ErrGap matches every [GapError].
var ErrGap = errors.New("messages may be missing")

// A GapError marks the place in a stream where messages may be missing.
// Receiving can go on after it.
type GapError struct {
	Peer   *Peer
	Missed int64 // how many messages, wanted or not; 0 if unknown
	Cause  error
}

func (e *GapError) Error() string {
	if e.Missed > 0 {
		return fmt.Sprintf("%v from %v: %d missed: %v", ErrGap, e.Peer, e.Missed, e.Cause)
	}
	return fmt.Sprintf("%v from %v: %v", ErrGap, e.Peer, e.Cause)
}

// Unwrap returns ErrGap and the cause.
func (e *GapError) Unwrap() []error { return []error{ErrGap, e.Cause} }

// ErrLost matches every [LossError].
var ErrLost = errors.New("messages may not have been delivered")

// A LossError from Flush, WaitTaken or Close says that a peer did not get all that was
// accepted for it. Each loss is reported once.
type LossError struct {
	Messages int64 // known not to have been received or, for WaitTaken, taken
	Bytes    int64 // of those messages, and of what the kernel had not delivered
	Cause    error // of the first loss
}

func (e *LossError) Error() string {
	switch {
	case e.Messages > 0 && e.Bytes == 0:
		return fmt.Sprintf("%v: %d left: %v", ErrLost, e.Messages, e.Cause)
	case e.Messages > 0:
		return fmt.Sprintf("%v: %d left (%d bytes): %v", ErrLost, e.Messages, e.Bytes, e.Cause)
	case e.Bytes > 0:
		return fmt.Sprintf("%v: at least %d bytes left: %v", ErrLost, e.Bytes, e.Cause)
	}
	return fmt.Sprintf("%v: %v", ErrLost, e.Cause)
}

// Unwrap returns ErrLost and the cause.
func (e *LossError) Unwrap() []error { return []error{ErrLost, e.Cause} }

// ErrRefused says that a stream takes no messages for now.
var ErrRefused = errors.New("the stream refuses messages")

// A RemoteError is the error of a job or a call, as the socket that has sent it is told.
type RemoteError struct {
	Peer *Peer
	Text string // as the peer has sent it
}

// Error quotes the text, which is a stranger's.
func (e *RemoteError) Error() string { return fmt.Sprintf("from %v: %q", e.Peer, e.Text) }
