//go:build !portable

package shm

import (
	"math/bits"
	"net"
	"sync"
	"sync/atomic"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A writer is the state of stream.Write.
type writer struct {
	out     *lane
	output  *[chunks][chunkSize]byte
	room    await.Bell
	written atomic.Int64

	writing sync.Mutex // guards all below
	current int
	fill    int
	free    uint64 // a bit for each chunk that the reader doesn't have
}

// A link whose reader keeps up takes turns at this much of the first two chunks,
// so that a quiet one touches little memory.
const quietFill = 16 << 10

// Write implements wire.Stream.
func (s *stream) Write(run wire.Run) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	for data := run.Data; len(data) > 0; {
		switch part := data[:min(len(data), chunkSize)]; {
		case s.ctx.Err() == nil && s.put(part):
			data = data[len(part):]
		case s.ctx.Err() != nil || s.gone.Load():
			return net.ErrClosed
		default:
			s.sleep(&s.out.writerSleeps, s.room, func() bool { return s.out.freed.Load() != 0 })
		}
	}
	return nil
}

// Offer implements wire.Stream.
func (s *stream) Offer(run wire.Run, tail []byte) wire.Outcome {
	if tail != nil || len(run.Data) > chunkSize || !s.writing.TryLock() {
		return wire.Declined
	}
	defer s.writing.Unlock()
	if s.ctx.Err() != nil || !s.put(run.Data) {
		return wire.Declined
	}
	s.asked.Store(run.Count == 1)
	return wire.Sent
}

// put writes data in one piece, if there is room.
func (s *stream) put(data []byte) bool {
	if fits := len(data) <= chunkSize-s.fill; !fits || s.fill >= quietFill {
		if !s.reclaim() || !fits && s.free == 0 {
			return false
		}
		if !fits || s.free&0b11 != 0 {
			next := bits.TrailingZeros64(s.free)
			s.out.state[next].Store(0)
			s.announce(uint64(s.fill) | uint64(next+1)<<32)
			s.current, s.fill, s.free = next, 0, s.free&^(1<<next)
		}
	}
	if s.local {
		order.Add(1)
	}
	s.announce(uint64(s.fill + copy(s.output[s.current][s.fill:], data)))
	s.fill += len(data)
	s.written.Add(int64(len(data)))
	s.wake(&s.out.readerSleeps)
	return true
}

func (s *stream) announce(state uint64) {
	if s.out.state[s.current].Swap(state) != uint64(s.fill) {
		s.cancel(wire.ErrScribbled)
	}
}

// reclaim takes the chunks that the reader has given back, and reports whether it had them.
func (s *stream) reclaim() bool {
	if s.out.freed.Load() == 0 {
		return true
	}
	freed := s.out.freed.Swap(0)
	if freed>>chunks != 0 || freed&(s.free|1<<s.current) != 0 {
		s.cancel(wire.ErrScribbled)
		return false
	}
	s.free |= freed
	return true
}

// Written implements wire.Stream.
func (s *stream) Written() int64 { return s.written.Load() }
