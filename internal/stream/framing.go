package stream

import (
	"encoding/binary"
	"io"
	"math"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Framing is a transport's way to mark where messages end.
type Framing interface {
	// Fill adds input to buf, whose first have bytes are an unfinished frame, and
	// returns how much it added. Like a read, it waits only for the first byte.
	Fill(from io.Reader, buf []byte, have int) (int, error)
	// Split is wire.Split for what Fill has given. Its next is an upper bound.
	Split(b []byte, limit int) (run wire.Run, next int, err error)
	// Encode writes a run that has tcp's headers.
	Encode(to io.Writer, run wire.Run) error
}

// A Prefixed framing puts a header of so many bytes before each body.
type Prefixed int

// The framings of SP's byte streams.
const (
	TCP Prefixed = wire.Head
	IPC Prefixed = wire.IPCHead
)

// Fill implements Framing.
func (Prefixed) Fill(from io.Reader, buf []byte, have int) (int, error) { return from.Read(buf[have:]) }

// Split implements Framing.
func (p Prefixed) Split(b []byte, limit int) (wire.Run, int, error) {
	return wire.Split(b, int(p), limit)
}

// Encode implements Framing.
func (p Prefixed) Encode(to io.Writer, run wire.Run) error {
	if p == TCP {
		_, err := to.Write(run.Data)
		return err
	}
	return wire.Reframer{Largest: math.MaxInt, Header: func(out []byte, size int, _, _ bool) []byte {
		return binary.BigEndian.AppendUint64(append(out, wire.IPCMark), uint64(size))
	}}.Write(to, run)
}

// Tracked is the framing of a tracked link on every transport: tcp's, with
// control frames.
var Tracked Framing = tracked{TCP}

type tracked struct{ Prefixed }

func (tracked) Split(b []byte, limit int) (wire.Run, int, error) { return wire.SplitTracked(b, limit) }
