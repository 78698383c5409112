package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"syscall"
	"time"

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

// A reader is the state of conn.Read.
type reader struct {
	limit  int
	head   int
	deaf   bool    // a PUB: the peer may send nothing at all
	budget *budget // nil on a dialler
	claim  claim

	buf         *wire.Buffer
	start, fill int // buf.B[start:fill] is the start of a frame
	next        int // the size of that frame, once known
	lastRun     int
	lastAt      time.Time
	drained     bool // the last read emptied the kernel's queue
	failed      error
}

var errCutFrame = fmt.Errorf("the link ended inside a message: %w", io.ErrUnexpectedEOF)

// Read implements wire.Source. The run lies in the buffer that the kernel
// filled, so nothing is copied but the start of an unfinished frame.
func (c *conn) Read() (wire.Run, error) {
	if c.lastRun > slowRead/4 && time.Since(c.lastAt) > slowAfter {
		c.lastRun = slowRead / 4
	}
	for c.failed == nil {
		err := c.readMore()
		if c.deaf && c.fill > c.start {
			c.failed = wire.ErrTalked
			break
		}
		var run wire.Run
		limit := c.limit
		if c.ws != nil {
			limit++ // readWS enforces the limit, and overstates unfinished frames
		}
		run, c.next, c.failed = wire.Split(c.buf.B[c.start:c.fill], c.head, limit)
		c.start += len(run.Data)
		interrupted := errors.Is(err, os.ErrDeadlineExceeded)
		if interrupted {
			_ = c.raw.SetReadDeadline(time.Time{})
		} else if err != nil && c.failed == nil {
			c.failed = c.explain(err)
		}
		if run.Count > 0 {
			c.claim.settle()
			c.lastRun, c.lastAt, run.Buf = len(run.Data), time.Now(), c.buf.Retain()
			return run, nil
		}
		if interrupted && c.failed == nil {
			return wire.Run{}, wire.ErrInterrupted
		}
	}
	c.dropBuffer()
	return wire.Run{}, c.failed
}

func (c *conn) readMore() (err error) {
	// A link that falls quiet waits without its large buffer, so that thousands
	// of links share a few. TLS and WebSocket have input of their own to look at.
	if c.drained && c.fill == c.start && len(c.buf.B) > 2*minRead && c.tls == nil && c.ws == nil {
		err = c.raw.awaitInput(c.dropBuffer)
	}
	var n int
	space := c.space()
	switch {
	case err != nil:
	case c.ws != nil:
		n, err = c.readWS(c.buf.B[c.start:c.fill+len(space)], c.fill-c.start)
	default:
		n, err = c.stream.Read(space)
	}
	c.fill, c.drained = c.fill+n, n < len(space)
	return err
}

func (c *conn) dropBuffer() {
	c.buf.Release()
	c.buf, c.start, c.fill = nil, 0, 0
	c.budget.release(c)
}

// explain turns the error of a read into the reason why the link ended.
func (c *conn) explain(err error) error {
	if c.ipc && errors.Is(err, syscall.ECONNRESET) {
		// On ipc this only means that the peer left some of our bytes unread.
		c.undelivered.Store(1)
		err = io.EOF
	}
	switch {
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF) && c.fill > c.start:
		return errCutFrame
	}
	return err
}

// space returns where the next read goes. Memory follows the bytes that have
// arrived, never the length that a header claims.
func (c *conn) space() []byte {
	have := c.fill - c.start
	frame := c.next + c.head
	if c.ws != nil && c.ws.continued {
		frame = c.limit + 2*c.head // the size is known only at the last fragment
	}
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
	if c.next > maxRead/8 && c.ws == nil {
		end = min(end, c.start+frame)
	}
	return c.buf.B[c.fill:end]
}
