//go:build !portable

package shm

import (
	"context"
	"io"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A reader is the state of stream.Read.
type reader struct {
	in    *lane
	input *[chunks][chunkSize]byte
	limit int
	news  await.Bell

	held        atomic.Uint32 // a bit for each chunk that is not yet given back
	interrupted atomic.Bool
	asked       atomic.Bool // a lone message went out, so an answer may be near

	reading sync.Mutex // guards all below
	index   int
	chunk   *wire.Buffer
	at      int
	frame   wire.Run // the start of a frame that spans chunks
	flowing bool     // the last run was data, so more may be near
	hunch   await.Hunch
}

// Read implements wire.Source. It lends the run where it lies, unless so many chunks
// are lent already that the writer could run out.
func (s *stream) Read() (run wire.Run, err error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	for run.Count == 0 && err == nil {
		var data []byte
		if data, err = s.await(); err == nil {
			before := s.at
			run, err = s.take(data)
			s.kernel.Hear(s.at - before)
		}
	}
	if s.flowing = run.Count > 0 && run.Kind == 0; s.local {
		order.Load()
	}
	return run, err
}

func (s *stream) take(data []byte) (wire.Run, error) {
	if s.frame.Buf != nil {
		return s.gather(data)
	}
	run, _, err := wire.SplitTracked(data, s.limit)
	switch {
	case run.Count == 0 && err == nil:
		s.frame = wire.NewRun(wire.Head)
		return wire.Run{}, nil
	case run.Count == 0:
		return run, err
	case run.Kind == 0 && bits.OnesCount32(s.held.Load()) <= chunks-2:
		run.Buf = s.chunk.Retain()
	default:
		run.Buf = wire.NewBuffer(len(run.Data))
		run.Data = append(run.Buf.B[:0], run.Data...)
	}
	s.at += len(run.Data)
	return run, nil
}

// gather adds to a frame that spans chunks, and returns it once it is whole.
func (s *stream) gather(data []byte) (wire.Run, error) {
	for f := &s.frame; ; {
		run, size, err := wire.SplitTracked(f.Data, s.limit)
		if run.Count > 0 {
			run.Buf, *f = f.Buf, wire.Run{}
		}
		if run.Count > 0 || err != nil || len(data) == 0 {
			return run, err
		}
		if size > cap(f.Data) {
			whole := wire.NewRun(size)
			whole.Data = append(whole.Data, f.Data...)
			f.Buf.Release()
			*f = whole
		}
		n := min(len(data), max(size, wire.Head)-len(f.Data))
		f.Data, data, s.at = append(f.Data, data[:n]...), data[n:], s.at+n
	}
}

// await returns the unread bytes of the present chunk, once there are some.
func (s *stream) await() ([]byte, error) {
	for polled := false; s.ctx.Err() == nil; {
		gone := s.gone.Load() // first, so that the peer's last words are seen
		state := s.in.state[s.index].Load()
		hasNews := func() bool { return s.in.state[s.index].Load() != state || s.interrupted.Load() }
		switch fill, next := state&(1<<32-1), state>>32; {
		case fill > chunkSize || int(fill) < s.at || next > chunks || next > 0 && (fill == 0 || s.held.Load()&(1<<(next-1)) != 0):
			return nil, wire.ErrScribbled
		case int(fill) > s.at:
			return s.chunk.B[s.at:fill], nil
		case next > 0:
			s.chunk.Release()
			s.enter(int(next - 1))
		case gone:
			return nil, io.EOF
		case s.interrupted.Load():
			s.interrupted.Store(false)
			return nil, wire.ErrInterrupted
		case !polled:
			polled = true
			s.poll(hasNews)
		default:
			s.sleep(&s.in.readerSleeps, s.news, hasNews)
		}
	}
	return nil, context.Cause(s.ctx)
}

func (s *stream) enter(index int) {
	bit := uint32(1) << index
	s.held.Or(bit)
	s.memory.Retain()
	s.index, s.at, s.chunk = index, 0, wire.Borrow(s.input[index][:], func() {
		s.held.And(^bit)
		if s.ctx.Err() == nil { // or else it may be the one that the writer is at
			s.in.freed.Or(uint64(bit))
			s.wake(&s.in.writerSleeps)
		}
		s.memory.Release()
	})
}

const (
	// More of a stream is polled for about as long as sleeping and waking would cost.
	moreWithin = 20 * time.Microsecond
	// After this a poll lets others have the core, since the peer may be among them.
	selfishFor = 4 * time.Microsecond
)

var polling atomic.Bool // one poll at a time in a process, however many links it has

func (s *stream) poll(hasNews func() bool) {
	within := moreWithin
	if s.asked.Swap(false) {
		within = await.AnswerWithin
	} else if !s.flowing {
		return
	}
	if polling.Swap(true) {
		return
	}
	defer polling.Store(false)
	s.hunch.Follow(func() bool {
		for start, spent := time.Now(), time.Duration(0); spent < within; spent = time.Since(start) {
			if hasNews() {
				return true
			} else if spent > selfishFor {
				_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
			}
		}
		return hasNews()
	})
}

// Interrupt implements wire.Source.
func (s *stream) Interrupt() {
	s.interrupted.Store(true)
	s.news.Ring()
}
