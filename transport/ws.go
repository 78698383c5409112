package transport

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/gobwas/ws"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A webSocket translates between WebSocket messages and SP frames, so that
// everything above it treats the link like tcp.
type webSocket struct {
	side ws.State

	// The reader's fields.
	in        *bufio.Reader
	view      bytes.Reader
	scratch   [ws.MaxHeaderSize]byte
	fragment  ws.Header
	left      int  // unread bytes of the fragment
	size      int  // of the message's fragments so far
	continued bool // the message has more fragments

	// The writer's fields, guarded by conn.writing.
	out      appender
	outSpace [ws.MaxHeaderSize]byte
	outMask  [4]byte
	saidBye  bool

	ponging atomic.Bool
}

// readWS adds SP frames to buf, whose first have bytes are an unfinished one,
// and returns how many bytes it added. Like a read, it waits only for the first.
func (c *conn) readWS(buf []byte, have int) (int, error) {
	w := c.ws
	frame, at := 0, have
	for at < len(buf) && (at == have || w.in.Buffered() > 0) {
		if w.left > 0 {
			n, err := w.in.Read(buf[at:min(len(buf), at+w.left)])
			if w.fragment.Masked {
				ws.Cipher(buf[at:at+n], w.fragment.Mask, int(w.fragment.Length)-w.left)
			}
			if at, w.left = at+n, w.left-n; err != nil {
				return at - have, err
			}
			continue
		}
		if !w.continued && len(buf)-at < wire.Head {
			break
		}
		h, control, err := w.nextHeader(at == have)
		switch {
		case err != nil || h == nil:
			return at - have, err
		case h.OpCode.IsControl():
			if err := c.obey(h.OpCode, control); err != nil {
				return at - have, err
			}
			continue
		case !w.continued:
			w.size = 0
		}
		if total := uint64(w.size) + uint64(h.Length); total > uint64(c.limit) {
			return at - have, wire.TooLarge(total, c.limit)
		}
		if !w.continued {
			frame, at = at, at+wire.Head
		}
		w.left, w.size, w.continued = int(h.Length), w.size+int(h.Length), !h.Fin
		// Until the last fragment, the frame claims one byte more than it has,
		// which keeps it unfinished.
		claimed := w.size
		if w.continued {
			claimed++
		}
		binary.BigEndian.PutUint64(buf[frame:], uint64(claimed))
		if at == have && w.left == 0 && !w.continued {
			break // an empty last fragment has finished the frame
		}
	}
	return at - have, nil
}

// nextHeader consumes a frame header, and a control frame's payload, only when
// all of it has arrived, so that an interrupted read loses nothing. Unless told
// to wait, it returns a nil header where it would have to.
func (w *webSocket) nextHeader(wait bool) (*ws.Header, []byte, error) {
	for need := ws.MinHeaderSize; wait || need <= w.in.Buffered(); need = w.in.Buffered() + 1 {
		if some, err := w.in.Peek(need); err != nil {
			if len(some) > 0 && hungUp(err) {
				err = io.ErrUnexpectedEOF
			}
			return nil, nil, err
		}
		buffered, _ := w.in.Peek(w.in.Buffered())
		w.view.Reset(buffered)
		h, err := ws.ReadHeaderBuffer(&w.view, w.scratch[:])
		if hungUp(err) {
			continue
		}
		if err == nil {
			state := w.side
			if w.continued {
				state = state.Set(ws.StateFragmented)
			}
			err = ws.CheckHeader(h, state)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("WebSocket: %w", err)
		}
		used := len(buffered) - w.view.Len()
		var control []byte
		if h.OpCode.IsControl() {
			if w.view.Len() < int(h.Length) {
				continue
			}
			control = bytes.Clone(buffered[used : used+int(h.Length)])
			ws.Cipher(control, h.Mask, 0)
		}
		_, _ = w.in.Discard(used + len(control)) // they are buffered
		w.fragment = h
		return &w.fragment, control, nil
	}
	return nil, nil, nil
}

// obey answers a control frame. A close frame ends the stream.
func (c *conn) obey(op ws.OpCode, payload []byte) error {
	switch {
	case op == ws.OpPing && !c.ws.ponging.Swap(true):
		// The writer may be blocked, and the reader must not wait for it.
		go func() {
			defer c.ws.ponging.Store(false)
			c.writeControl(ws.NewPongFrame(payload))
		}()
	case op == ws.OpClose:
		_ = c.raw.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		c.dataEnd.CompareAndSwap(0, c.raw.written.Load())
		c.sayGoodbye()
		code, reason := ws.ParseCloseFrameData(payload)
		if code.Empty() || code == ws.StatusNormalClosure || code == ws.StatusGoingAway {
			return io.EOF
		}
		return fmt.Errorf("the peer closed the WebSocket with status %d %q", code, reason)
	}
	return nil
}

func (c *conn) sayGoodbye() {
	c.writeControl(ws.NewCloseFrame(ws.NewCloseFrameBody(ws.StatusNormalClosure, "")))
}

func (c *conn) writeControl(f ws.Frame) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.ws.saidBye {
		return
	}
	if c.ws.saidBye = f.Header.OpCode == ws.OpClose; c.ws.side.ClientSide() {
		f = ws.MaskFrameInPlace(f)
	}
	_, _ = c.stream.Write(ws.MustCompileFrame(f)) // a link that has failed is the reader's to report
}

// appendHeader starts a binary message.
func (w *webSocket) appendHeader(out []byte, size int) []byte {
	h := ws.Header{Fin: true, OpCode: ws.OpBinary, Length: int64(size), Masked: w.side.ClientSide()}
	if h.Masked {
		h.Mask = ws.NewMask()
	}
	w.out, w.outMask = out, h.Mask
	_ = ws.WriteHeaderBuffer(&w.out, h, w.outSpace[:]) // an appender can't fail
	out, w.out = w.out, nil
	return out
}

func (w *webSocket) maskOutgoing(part []byte, offset int) {
	if w.side.ClientSide() {
		ws.Cipher(part, w.outMask, offset)
	}
}

type appender []byte

func (a *appender) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}
