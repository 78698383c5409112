// Package wire holds the SP byte format, and the interfaces through which
// runs of frames pass between the transports and the sockets.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
)

// Sizes of the header that precedes a body.
const (
	Head         = 8        // a 64-bit big-endian length
	IPCHead      = Head + 1 // IPCMark, then the length
	NumberedHead = 2 * Head // a message's 64-bit number, then the length
)

// MaxSize is the most that a limit on bodies can be.
const MaxSize = 1 << 30

// IPCMark opens each frame on ipc.
const IPCMark = 1

// ErrTooLarge reports a message over the size limit.
var ErrTooLarge = errors.New("message too large")

// TooLarge returns ErrTooLarge with the figures.
func TooLarge(size uint64, limit int) error {
	return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, limit)
}

// A Run is a sequence of whole frames. Data stays valid while a reference to
// Buf is held.
type Run struct {
	Data  []byte
	Head  int // one of the sizes above
	Count int // frames in Data
	Buf   *Buffer
	Kind  byte // of a run that is one control frame, or else 0
}

// BodyBytes is the size of the run without its headers.
func (r Run) BodyBytes() int { return len(r.Data) - r.Count*r.Head }

// Bodies yields each frame's body.
func (r Run) Bodies() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := r.Data; len(rest) > 0; {
			var body []byte
			if body, rest = Cut(rest, r.Head); !yield(body) {
				return
			}
		}
	}
}

// Length reads a length that Split has checked.
func Length(b []byte) int { return int(binary.BigEndian.Uint64(b)) }

// Cut takes the first body off frames that are known to be whole.
func Cut(frames []byte, head int) (body, rest []byte) {
	end := head + Length(frames[head-Head:])
	return frames[head:end:end], frames[end:]
}

// Split finds the whole frames at the start of b, which is untrusted. It also
// returns the size of the frame that follows them, or 0 if that frame's header
// is incomplete. An error concerns that next frame: the run is still good.
func Split(b []byte, head, limit int) (run Run, next int, err error) {
	at, count := 0, 0
	for len(b)-at >= head {
		if head == IPCHead && b[at] != IPCMark {
			err = fmt.Errorf("ipc frame has type %#02x, not %#02x", b[at], IPCMark)
			break
		}
		size := binary.BigEndian.Uint64(b[at+head-Head:])
		if size > uint64(limit) {
			err = TooLarge(size, limit)
			break
		}
		if int(size) > len(b)-at-head {
			next = head + int(size)
			break
		}
		// Each length normally has to be loaded before the next can be found.
		// While they repeat, the processor can run ahead.
		stride := head + int(size)
		for at, count = at+stride, count+1; head == Head && len(b)-at >= stride && binary.BigEndian.Uint64(b[at:]) == size; at += stride {
			count++
		}
	}
	return Run{Data: b[:at], Head: head, Count: count}, next, err
}

// A Prefix is what goes before a payload in a body: a topic and its
// separator, or a protocol's header.
type Prefix struct {
	Text   string
	Sep    byte
	HasSep bool
}

// Len is the number of bytes that the prefix adds to a body.
func (p Prefix) Len() int {
	if p.HasSep {
		return len(p.Text) + 1
	}
	return len(p.Text)
}

// Put writes one frame over dst, which has exactly the frame's size.
func Put(dst []byte, p Prefix, payload []byte) {
	binary.BigEndian.PutUint64(dst, uint64(len(dst)-Head))
	at := Head + copy(dst[Head:], p.Text)
	if p.HasSep {
		dst[at] = p.Sep
		at++
	}
	copy(dst[at:], payload)
}

// NewRun returns an empty run with room for size bytes of frames.
func NewRun(size int) Run {
	buf := NewBuffer(size)
	return Run{Data: buf.B[:0], Head: Head, Buf: buf}
}

// Add appends a frame to a run from NewRun that has room for it.
func (r *Run) Add(p Prefix, payload []byte) {
	at := len(r.Data)
	r.Data = r.Data[:at+Head+p.Len()+len(payload)]
	Put(r.Data[at:], p, payload)
	r.Count++
}

// AddNumbered is Add for a run whose frames may have NumberedHead.
func (r *Run) AddNumbered(seq int64, p Prefix, payload []byte) {
	if r.Head == NumberedHead {
		r.Data = binary.BigEndian.AppendUint64(r.Data, uint64(seq))
	}
	r.Add(p, payload)
}

// Last returns the number of the last frame of a run with NumberedHead.
func (r Run) Last() (seq int64) {
	for rest := r.Data; len(rest) > 0; _, rest = Cut(rest, NumberedHead) {
		seq = Number(rest)
	}
	return seq
}

// Number reads the number at the start of a frame with NumberedHead.
func Number(frame []byte) int64 { return int64(binary.BigEndian.Uint64(frame)) }

// On a tracked link, a header whose first byte is not zero starts a control
// frame. That byte is its kind, and the other seven are its length.

// ControlSlack is how much larger than a body a control frame may be.
const ControlSlack = 1 << 10

// Control returns a control frame whose content is numbers and rest. The caller releases its buffer.
func Control(kind byte, numbers, rest []byte) Run {
	run := NewRun(Head + len(numbers) + len(rest))
	run.Add(Prefix{Text: string(numbers)}, rest)
	run.Data[0], run.Kind = kind, kind
	return run
}

// SplitTracked is Split for a tracked link. A control frame is a run by itself.
func SplitTracked(b []byte, limit int) (run Run, next int, err error) {
	var header uint64
	if len(b) >= Head {
		header = binary.BigEndian.Uint64(b)
	}
	kind, size := byte(header>>56), header<<8>>8
	if kind == 0 {
		if run, next, err = Split(b, Head, limit); err != nil && b[len(run.Data)] != 0 {
			err = nil
		}
		return run, next, err
	}
	switch {
	case size > uint64(limit+ControlSlack):
		return Run{}, 0, TooLarge(size, limit+ControlSlack)
	case int(size) > len(b)-Head:
		return Run{}, Head + int(size), nil
	}
	return Run{Data: b[:Head+size], Head: Head, Count: 1, Kind: kind}, 0, nil
}
