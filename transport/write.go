package transport

import (
	"encoding/binary"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A writer is the state of conn.Write.
type writer struct {
	writing  sync.Mutex // held while a frame may be half written; guards all below
	skip     int        // bytes of the coming run that TryWrite has sent
	midFrame bool       // an ipc write failed inside a frame
}

// scratchSize bounds the memory of a link whose frames need other headers.
const scratchSize = 64 << 10

// Write implements wire.Sink. tcp and TLS take the run as it is.
func (c *conn) Write(run wire.Run) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if !c.ipc && c.ws == nil {
		_, err := c.put(run.Data)
		return err
	}
	sent := c.skip
	err := c.reframe(run, func(p []byte) error {
		n, err := c.put(p)
		sent += n
		return err
	})
	if err != nil && c.ipc {
		for body := range run.Bodies() {
			if sent > 0 {
				sent -= wire.IPCHead + len(body)
			}
		}
		c.midFrame = sent < 0
	}
	return err
}

func (c *conn) put(p []byte) (int, error) {
	p, c.skip = p[c.skip:], 0
	return c.stream.Write(p)
}

// TryWrite implements wire.Sink. TLS can't take half a record back, and a
// WebSocket's reader also writes, so those two never try.
func (c *conn) TryWrite(run wire.Run) (done bool) {
	if c.tls != nil || c.ws != nil || c.raw.sys == nil || c.ipc && len(run.Data)+run.Count > scratchSize/2 || !c.writing.TryLock() {
		return false
	}
	defer c.writing.Unlock()
	try := func(p []byte) error {
		c.skip += c.raw.tryWrite(p[c.skip:], nil)
		if done = c.skip == len(p); done {
			c.skip = 0
		}
		return nil
	}
	if c.ipc {
		_ = c.reframe(run, try) // small enough for one piece
	} else {
		_ = try(run.Data)
	}
	return done
}

// CanBypass implements wire.Bypass.
func (c *conn) CanBypass() bool { return c.tls == nil && c.ws == nil && c.raw.tcp != nil }

// Bypass implements wire.Bypass. It goes on for as long as the peer keeps taking.
func (c *conn) Bypass(head, payload []byte) bool {
	c.writing.Lock()
	defer c.writing.Unlock()
	for {
		n := c.raw.tryWrite(head[min(c.skip, len(head)):], payload[max(0, c.skip-len(head)):])
		if c.skip += n; c.skip == len(head)+len(payload) {
			c.skip = 0
			return true
		}
		if n == 0 || !c.raw.writableWithin(answerWithin) {
			return false
		}
	}
}

// reframe passes a run to emit in pieces, with ipc or WebSocket headers.
func (c *conn) reframe(run wire.Run, emit func([]byte) error) error {
	const longestHead = 14
	scratch := wire.NewBuffer(min(scratchSize, len(run.Data)+(run.Count+1)*longestHead))
	defer scratch.Release()
	out := scratch.B[:0]
	for rest := run.Data; len(rest) > 0; {
		var body []byte
		body, rest = wire.Cut(rest, wire.Head)
		if c.ipc {
			out = binary.BigEndian.AppendUint64(append(out, wire.IPCMark), uint64(len(body)))
		} else {
			out = c.ws.appendHeader(out, len(body))
		}
		for done := 0; ; {
			n := copy(out[len(out):cap(out)], body[done:])
			if out = out[:len(out)+n]; c.ws != nil {
				c.ws.maskOutgoing(out[len(out)-n:], done)
			}
			if cap(out)-len(out) < longestHead {
				if err := emit(out); err != nil {
					return err
				}
				out = out[:0]
			}
			if done += n; done == len(body) {
				break
			}
		}
	}
	if len(out) == 0 {
		return nil
	}
	return emit(out)
}

// endInsideFrame stops the writer and leaves the stream inside a frame. A unix
// socket has no reset, so that is the only way to show the peer a break.
func (c *conn) endInsideFrame() {
	_ = c.raw.SetWriteDeadline(longAgo)
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.midFrame || c.raw.sys == nil {
		return
	}
	// Half a run from TryWrite may be anywhere in a frame, where one more byte
	// could complete a false message.
	if c.skip == 0 {
		c.raw.setSendBuffer(4 << 20)
		_ = c.raw.SetWriteDeadline(time.Time{})
		c.raw.tryWrite([]byte{wire.IPCMark}, nil)
		_ = c.raw.SetWriteDeadline(longAgo)
	}
}
