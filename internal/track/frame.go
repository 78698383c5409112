// Package track drives a link between two Mangrove sockets, which carries
// numbers one way and receipts the other. docs/wire.md has the protocol.
package track

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// The kinds of control frame.
const (
	kindHello    = 'H'
	kindJoin     = 'J'
	kindRefuse   = 'X'
	kindReceipt  = 'R'
	kindStart    = 'S'
	kindSkip     = 'K'
	kindValues   = 'V'
	kindBreak    = 'B'
	kindAsk      = 'A'
	kindStop     = 'T'
	kindEnd      = 'E'
	kindBye      = 'Q'
	kindBeat     = 'P'
	kindWish     = 'W'
	kindWished   = 'Y'
	kindPicked   = 'F'
	kindRecall   = 'N'
	kindRecalled = 'C'
)

// numbers says how many numbers open a frame of each kind.
var numbers = map[byte]int{
	kindHello: 4, kindJoin: 8, kindRefuse: 0, kindReceipt: 7, kindStart: 5, kindSkip: 4,
	kindValues: 0, kindBreak: 1, kindAsk: 2, kindStop: 2, kindEnd: 1, kindBye: 2,
	kindBeat: 3, kindWish: 2, kindWished: 1, kindPicked: 1, kindRecall: 3, kindRecalled: 1,
}

// largest bounds those numbers, so that sums can't overflow.
const largest = 1<<62 - 1

func hasMessages(kind byte) bool {
	return kind == kindValues || kind == kindPicked || kind == kindRecalled
}

// A frame is a control frame: some numbers, and then bytes.
type frame struct {
	kind byte
	n    [8]int64
	rest []byte
}

func newFrame(kind byte, n ...int64) (f frame) {
	f.kind = kind
	copy(f.n[:], n)
	return f
}

// ErrProtocol is why a peer that breaks the rules is dropped.
var ErrProtocol = errors.New("the peer broke the protocol")

// Violation returns ErrProtocol with what the peer has done.
func Violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

func (f frame) writeTo(s wire.Stream) error {
	content := make([]byte, 0, 8*len(f.n))
	for _, n := range f.n[:numbers[f.kind]] {
		content = binary.BigEndian.AppendUint64(content, uint64(n))
	}
	run := wire.Control(f.kind, content, f.rest)
	defer run.Buf.Release()
	return s.Write(run)
}

// parse reads a control frame. Its rest lies in the run's buffer.
func parse(run wire.Run) (f frame, err error) {
	f.kind, f.rest = run.Kind, run.Data[wire.Head:]
	count, known := numbers[f.kind]
	if known && len(f.rest) < 8*count || !hasMessages(f.kind) && len(f.rest) > wire.ControlSlack {
		return f, Violation("a frame of kind %q has %d bytes", f.kind, len(f.rest))
	}
	for i := range count {
		if f.n[i], f.rest = wire.Number(f.rest), f.rest[8:]; uint64(f.n[i]) > largest {
			return f, Violation("a number in a frame of kind %q is too large", f.kind)
		}
	}
	return f, nil
}

// The flags of a receipt.
const (
	flagActive = 1 << iota
	flagHungry
	flagSawEnd
	flagDraining
)

func flag(set bool, bit int64) int64 {
	if set {
		return bit
	}
	return 0
}

func receiptFrame(r outbox.Receipt) frame {
	flags := flag(r.Active, flagActive) | flag(r.Hungry, flagHungry) | flag(r.SawEnd, flagSawEnd) | flag(r.Draining, flagDraining)
	return newFrame(kindReceipt, r.Received, r.Taken, r.Breaks, r.Credit, flags)
}

func (f frame) receipt() outbox.Receipt {
	flags := f.n[4]
	return outbox.Receipt{
		Received: f.n[0], Taken: f.n[1], Breaks: f.n[2], Credit: f.n[3],
		Active: flags&flagActive != 0, Hungry: flags&flagHungry != 0, SawEnd: flags&flagSawEnd != 0, Draining: flags&flagDraining != 0,
	}
}

var kindOfStep = map[outbox.Step]byte{
	outbox.Begin: kindStart, outbox.Skip: kindSkip, outbox.Values: kindValues, outbox.Break: kindBreak,
	outbox.Ask: kindAsk, outbox.Stop: kindStop, outbox.End: kindEnd,
	outbox.Picked: kindPicked, outbox.Wished: kindWished, outbox.Recalled: kindRecalled,
}

func itemFrame(it outbox.Item) frame {
	f := newFrame(kindOfStep[it.Step], it.A, it.B, int64(it.Why), it.Hidden)
	switch f.rest = it.Run.Data; it.Step {
	case outbox.Begin:
		f.n[2], f.n[3], f.n[4] = it.First, it.Breaks, flag(it.Unmet, 1)
	case outbox.Stop:
		f.n[1] = flag(it.More, 1)
	case outbox.End, outbox.Recalled:
		f.n[0] = flag(it.More, 1)
	}
	return f
}
