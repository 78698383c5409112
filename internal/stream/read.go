package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"time"

	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Reads are sized by the traffic, between these bounds.
const (
	minRead = 4 << 10
	maxRead = 256 << 10
)

// A reader that stays away this long is slow. It takes small bites, so that its
// peer sees progress more often.
const (
	slowAfter = 100 * time.Millisecond
	slowRead  = 64 << 10
)

// A reader is the state of Conn.Read.
type reader struct {
	limit  int
	budget *Budget // nil on a dialler
	claim  claim

	buf         *wire.Buffer
	start, fill int // buf.B[start:fill] is the start of a frame
	next        int // the size of that frame, once known
	lastRun     int
	lastAt      time.Time
	drained     bool // the last read emptied the kernel's queue
	failed      error
}

// ErrCutFrame is the end of a link inside a frame.
var ErrCutFrame = fmt.Errorf("the link ended inside a message: %w", io.ErrUnexpectedEOF)

// Read implements wire.Source. The run lies in the buffer that the kernel
// filled, so nothing is copied but the start of an unfinished frame.
func (c *Conn) Read() (wire.Run, error) {
	if c.lastRun > slowRead/4 && time.Since(c.lastAt) > slowAfter {
		c.lastRun = slowRead / 4
	}
	for interrupted := false; ; {
		run, next, err := wire.Run{}, 0, c.failed
		if c.buf != nil {
			var bad error
			if run, next, bad = c.framing.Split(c.buf.B[c.start:c.fill], c.limit); bad != nil {
				err = bad
			}
		}
		c.start, c.next = c.start+len(run.Data), next
		switch {
		case run.Count > 0:
			if c.claim.settle(); c.framing != Tracked || run.Kind == 0 || len(run.Data) > wire.ControlSlack {
				c.lastRun, c.lastAt = len(run.Data), time.Now()
			}
			run.Buf = c.buf.Retain()
			return run, nil
		case err != nil:
			c.failed = c.explain(err)
			c.dropBuffer()
			return wire.Run{}, c.failed
		case interrupted:
			return wire.Run{}, wire.ErrInterrupted
		}
		if c.failed = c.readMore(); errors.Is(c.failed, os.ErrDeadlineExceeded) {
			_ = c.Kernel.SetReadDeadline(time.Time{})
			interrupted, c.failed = true, c.ctx.Err() // a parked connection is closed by its deadline
		}
	}
}

func (c *Conn) readMore() (err error) {
	// A link that falls quiet waits without its large buffer, so that thousands
	// of links share a few. TLS and WebSocket have input of their own to look at.
	if c.drained && c.fill == c.start && len(c.buf.B) > 2*minRead && c.bare {
		err = c.Kernel.AwaitInput(c.dropBuffer)
	}
	var n int
	space := c.space()
	if err == nil {
		n, err = c.framing.Fill(c.bytes, c.buf.B[c.start:c.fill+len(space)], c.fill-c.start)
	}
	c.fill, c.drained = c.fill+n, n < len(space)
	return err
}

// AwaitByte returns nil as soon as any part of a frame arrives, which it uses
// up, or else why the link ended. It takes the place of Read.
func (c *Conn) AwaitByte() error {
	for buf := make([]byte, 2*wire.Head); ; {
		if n, err := c.framing.Fill(c.bytes, buf, 0); n > 0 {
			return nil
		} else if err != nil {
			return c.explain(err)
		}
	}
}

func (c *Conn) dropBuffer() {
	c.buf.Release()
	c.buf, c.start, c.fill = nil, 0, 0
	c.budget.release(c)
}

// explain turns the error of a read into the reason why the link ended.
func (c *Conn) explain(err error) error {
	switch {
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case errors.Is(err, ErrCutFrame):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF) && c.fill > c.start:
		return ErrCutFrame
	case netconn.IsHangUp(err) && c.fill > c.start:
		return fmt.Errorf("%w: %w", ErrCutFrame, err)
	}
	return err
}

// space returns where the next read goes. Memory follows the bytes that have
// arrived, never the length that a header claims.
func (c *Conn) space() []byte {
	have := c.fill - c.start
	frame := c.next + wire.IPCHead // with the longest header that can follow
	// The size grows in steps, so that a long frame is moved only a few times.
	need := max(minRead, min(frame, 2<<(bits.Len(uint(have))|1)))
	want := max(need, min(4*c.lastRun, maxRead), min(frame, 2*c.lastRun))
	size := c.budget.reserve(c, wire.BufferSize(need), wire.BufferSize(want))

	switch {
	case c.buf != nil && len(c.buf.B) == size && !c.buf.Shared():
		if c.start > 0 {
			c.start, c.fill = 0, copy(c.buf.B, c.buf.B[c.start:c.fill])
		}
	case c.buf != nil && len(c.buf.B) == size && size-c.start >= max(frame, have+size/2):
		// Earlier runs are still queued, and this one fits behind them.
	default:
		fresh := wire.NewBuffer(size)
		if c.buf != nil {
			copy(fresh.B, c.buf.B[c.start:c.fill])
			c.buf.Release()
		}
		c.buf, c.start, c.fill = fresh, 0, have
	}

	// After a large frame only the next header is read, which leaves next to
	// nothing to move.
	end := size
	if c.next > maxRead/8 {
		end = min(end, c.start+frame)
	}
	return c.buf.B[c.fill:end]
}
