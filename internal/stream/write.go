package stream

import (
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A writer owns the run that is half written, so that nothing can get into the
// middle of a frame.
type writer struct {
	dataEnd atomic.Int64 // the kernel's count after the last write of frames; the maximum during one

	writing sync.Mutex // guards all below
	run     wire.Run
	sent    int  // bytes of the run's encoding that have gone out
	seen    int  // bytes of it that this pass has come by
	hasty   bool // this pass must not wait
}

// Write implements wire.Stream.
func (c *Conn) Write(run wire.Run) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.pass(false); err != nil || len(run.Data) == 0 {
		return err
	}
	c.run = run
	run.Buf.Retain()
	return c.pass(false)
}

// Offer implements wire.Stream.
func (c *Conn) Offer(run wire.Run, tail []byte) wire.Outcome {
	if !c.bare || tail != nil && c.framing == IPC || !c.writing.TryLock() {
		return wire.Declined
	}
	defer c.writing.Unlock()
	if c.run.Buf != nil {
		return wire.Declined
	}
	if tail == nil {
		c.run = run
		if run.Buf.Retain(); c.pass(true) != nil {
			return wire.Begun
		}
		return wire.Sent
	}
	sent := c.Kernel.TryWrite(run.Data, tail)
	if sent == len(run.Data)+len(tail) {
		c.dataEnd.Store(c.Written())
		return wire.Sent
	}
	c.run = wire.NewRun(len(run.Data) + len(tail) - sent)
	c.run.Data = append(append(c.run.Data, run.Data[min(sent, len(run.Data)):]...), tail[max(0, sent-len(run.Data)):]...)
	return wire.Begun
}

// pass encodes the run, and writes what earlier passes have left of it.
func (c *Conn) pass(hasty bool) error {
	if c.run.Buf == nil {
		return nil
	}
	c.seen, c.hasty = 0, hasty
	if err := c.framing.Encode((*resumer)(c), c.run); err != nil {
		return err
	}
	c.run.Buf.Release()
	c.run, c.sent = wire.Run{}, 0
	return nil
}

type resumer Conn

func (c *resumer) Write(p []byte) (n int, err error) {
	rest := p[min(len(p), c.sent-c.seen):]
	c.dataEnd.Store(math.MaxInt64)
	if c.seen += len(p); !c.hasty {
		n, err = c.bytes.Write(rest)
	} else if n = c.Kernel.TryWrite(rest, nil); n < len(rest) {
		err = io.ErrShortWrite
	}
	c.sent += n
	c.dataEnd.Store(c.Kernel.Written())
	return len(p) - len(rest) + n, err
}

// Trailing counts the bytes that have followed the last run, such as a goodbye.
func (c *Conn) Trailing() int { return int(max(0, c.Kernel.Offered()-c.dataEnd.Load())) }

// StopWriting makes writes fail, and reports whether a prefixed framing has
// stopped inside a frame.
func (c *Conn) StopWriting() (insideFrame bool) {
	_ = c.Kernel.SetWriteDeadline(netconn.LongAgo)
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.framing != IPC {
		return c.run.Buf != nil
	}
	sent := c.sent
	for body := range c.run.Bodies() {
		if sent > 0 {
			sent -= wire.IPCHead + len(body)
		}
	}
	return sent < 0
}

// BeginFrame writes the first byte of a frame that will never be finished, after
// StopWriting. It reports whether it could.
func (c *Conn) BeginFrame() bool {
	_ = c.Kernel.SetWriteDeadline(time.Now().Add(await.LastWord))
	_, err := c.bytes.Write([]byte{wire.IPCMark})
	return err == nil
}
