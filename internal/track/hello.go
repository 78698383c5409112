package track

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/store"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// An ID is random, and can't be guessed.
type ID [16]byte

// NewID returns a fresh ID.
func NewID() (id ID) {
	_, _ = rand.Read(id[:]) // it never fails
	return id
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MaxName limits a socket's name.
const MaxName = 255

// A Hello is what a socket says of itself.
type Hello struct {
	Stream   ID // the socket's own, for as long as it lives
	Token    ID // a dialler's secret, the same on each of its links to one peer
	Name     string
	Patience time.Duration // its StallTimeout
	MaxSize  int
	Retains  bool         // it has retained values
	Lives    []store.Life // of its store, if it has one. The last is this one
}

// A Join is how far a socket has come in its peer's stream.
type Join struct {
	Known           bool
	Received, Taken int64
	Breaks          int64        // handed out
	First           int64        // as the peer has said at the start
	Start           outbox.Start // unless it is known
	Lane            int64        // which of its dealings with the peer this is about, if it keeps each peer apart
}

// An Agreement is the outcome of a handshake.
type Agreement struct {
	Hello // the peer's, but with the dialler's token
	Join
	RoundTrip time.Duration
	Dialled   bool
}

// Call is a dialler's handshake. admit hears who the listener is, and returns the
// token for it and how far this end has come with it.
func Call(s wire.Stream, ours Hello, admit func(Hello) (ID, Join, error)) (a Agreement, err error) {
	if a.Hello, err = readHello(s); err != nil {
		return a, err
	}
	token, join, err := admit(a.Hello)
	if ours.Token, a.Token, a.Dialled = token, token, true; err != nil {
		if errors.Is(err, ErrTwin) { // so that the listener knows who stands by
			_ = ours.writeTo(s)
		}
		Refuse(s, err)
		return a, err
	}
	start := time.Now()
	if err = errors.Join(ours.writeTo(s), join.writeTo(s)); err == nil {
		a.Join, err = readJoin(s)
	}
	a.RoundTrip = time.Since(start)
	return a, err
}

// Answer is a listener's handshake, all but the Join with which its Link begins.
// So the dialler's returns only when the listener serves it.
func Answer(s wire.Stream, ours Hello, admit func(Hello) error) (a Agreement, err error) {
	start := time.Now()
	if err = ours.writeTo(s); err != nil {
		return a, err
	}
	if a.Hello, err = readHello(s); err != nil {
		return a, err
	}
	a.RoundTrip = time.Since(start)
	if a.Join, err = readJoin(s); err != nil {
		return a, err
	}
	if err = admit(a.Hello); err != nil {
		Refuse(s, err)
	}
	return a, err
}

// A Reason is a refusal that the peer may be told. Of any other error it learns
// only that it is not allowed.
type Reason string

func (r Reason) Error() string { return string(r) }

// ErrTwin is why a second link between two sockets is not made.
const ErrTwin = Reason("the two sockets have a link already")

// Refuse turns the peer away. If that fails, it sees the link end.
func Refuse(s wire.Stream, cause error) {
	reason, ok := errors.AsType[Reason](cause)
	if !ok {
		reason = "not allowed"
	}
	_ = frame{kind: kindRefuse, rest: []byte(reason[:min(len(reason), wire.ControlSlack)])}.writeTo(s)
}

// Withdraw is the goodbye of a dialler that closes before its link has started.
// The listener may have given it a place, and would otherwise wait for it.
func Withdraw(s wire.Stream) { _ = newFrame(kindBye, 0, 1).writeTo(s) }

// A refused error quotes the peer's reason.
type refused Reason

func refusal(f frame) error { return refused(f.rest) }

func (r refused) Error() string        { return fmt.Sprintf("the peer refused the link: %q", string(r)) }
func (r refused) Is(target error) bool { return target == error(Reason(r)) }

func (h Hello) writeTo(s wire.Stream) error {
	f := newFrame(kindHello, h.Patience.Microseconds(), int64(h.MaxSize), int64(len(h.Lives)), flag(h.Retains, 1))
	f.rest = slices.Concat(h.Stream[:], h.Token[:])
	for _, life := range h.Lives {
		f.rest = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(f.rest, uint64(life.ID)), uint64(life.After))
	}
	f.rest = append(f.rest, h.Name...)
	return f.writeTo(s)
}

func (j Join) writeTo(s wire.Stream) error {
	return newFrame(kindJoin, flag(j.Known, 1), j.Received, j.Taken, j.Breaks, j.First, int64(j.Start.Kind), j.Start.N, j.Lane).writeTo(s)
}

func expect(s wire.Stream, kind byte) (frame, error) {
	run, err := s.Read()
	if err != nil {
		return frame{}, err
	}
	defer run.Buf.Release()
	f, err := parse(run)
	switch f.rest = slices.Clone(f.rest); {
	case err != nil, f.kind == kind:
		return f, err
	case f.kind == kindRefuse:
		return f, refusal(f)
	case f.kind == kindBye:
		return f, ErrBye
	}
	return f, Violation("a frame of kind %q came in the handshake", f.kind)
}

func readHello(s wire.Stream) (h Hello, err error) {
	f, err := expect(s, kindHello)
	if err != nil {
		return h, err
	}
	const ids, life = 2 * len(ID{}), 16
	name := ids + life*int(min(f.n[2], wire.ControlSlack))
	if name > len(f.rest) || len(f.rest)-name > MaxName {
		return h, Violation("its hello has %d bytes", len(f.rest))
	}
	h.Patience, h.MaxSize = time.Duration(min(f.n[0], 1<<50))*time.Microsecond, int(min(f.n[1], wire.MaxSize))
	h.Stream, h.Token, h.Name, h.Retains = ID(f.rest), ID(f.rest[len(h.Stream):]), string(f.rest[name:]), f.n[3] != 0
	for b := range slices.Chunk(f.rest[ids:name], life) {
		h.Lives = append(h.Lives, store.Life{ID: wire.Number(b), After: max(0, wire.Number(b[8:]))})
	}
	return h, nil
}

func readJoin(s wire.Stream) (Join, error) {
	f, err := expect(s, kindJoin)
	return Join{f.n[0] != 0, f.n[1], f.n[2], f.n[3], f.n[4], outbox.Start{Kind: outbox.StartKind(f.n[5]), N: f.n[6]}, f.n[7]}, err
}
