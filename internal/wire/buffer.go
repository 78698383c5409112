package wire

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// A Buffer is recycled memory with a count of its users. Its methods are safe
// for concurrent use. One that is never released is simply collected.
type Buffer struct {
	B        []byte
	class    int
	refs     atomic.Int32
	giveBack func() // set if the memory is not the pool's
}

const minClass = 7

var pools [bits.UintSize]sync.Pool

// A class is a sixteenth larger than a power of two, so that payloads of a
// round size fit with their headers and topics.
func classSize(class int) int { return 1<<class + 1<<(class-4) }

func classOf(size int) int {
	class := max(minClass, bits.Len(uint(size))-1)
	if size > classSize(class) {
		class++
	}
	return class
}

// BufferSize is the length of the buffer that NewBuffer(size) returns.
func BufferSize(size int) int { return classSize(classOf(size)) }

// NewBuffer returns a buffer of at least size bytes, with one reference and
// arbitrary content.
func NewBuffer(size int) *Buffer {
	class := classOf(size)
	b, ok := pools[class].Get().(*Buffer)
	if !ok {
		b = &Buffer{B: make([]byte, classSize(class)), class: class}
	}
	b.refs.Store(1)
	return b
}

// Borrow returns a buffer of somebody else's memory, with one reference. Releasing
// the last calls giveBack.
func Borrow(memory []byte, giveBack func()) *Buffer {
	b := &Buffer{B: memory, giveBack: giveBack}
	b.refs.Store(1)
	return b
}

// Retain adds a reference.
func (b *Buffer) Retain() *Buffer {
	b.refs.Add(1)
	return b
}

// Release drops a reference. A nil buffer has none to drop.
func (b *Buffer) Release() {
	switch {
	case b == nil || b.refs.Add(-1) != 0:
	case b.giveBack != nil:
		b.giveBack()
	default:
		pools[b.class].Put(b)
	}
}

// Shared reports whether anyone besides the caller holds a reference.
func (b *Buffer) Shared() bool { return b.refs.Load() > 1 }
