// Package ws is the WebSocket transport: the upgrade, and a framing that makes
// WebSocket messages look like tcp's frames.
package ws

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/gobwas/ws"

	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Conn is a stream.Framing for one connection. It takes one reader at a time.
type Conn struct {
	conn  net.Conn
	side  ws.State
	limit int
	// Tracked says that both ends have agreed on a tracked link.
	Tracked bool
	pings   bool

	// The reader's fields.
	in        *bufio.Reader
	view      bytes.Reader
	scratch   [ws.MaxHeaderSize]byte
	fragment  ws.Header
	left      int                    // unread bytes of the fragment
	size      int                    // of the message's fragments so far
	continued bool                   // the message has more fragments
	ping      atomic.Pointer[[]byte] // the latest, until it is answered

	writing  sync.Mutex // held while a frame may be half written; guards all below
	out      appender
	outSpace [ws.MaxHeaderSize]byte
	outMask  [4]byte
	saidBye  bool
}

// Input is buffered by the first of these until it has once been filled, so
// that a link which only hears control frames stays small.
const smallBuffer, largeBuffer = 256, 32 << 10

// New returns the framing of an upgraded connection, whose input starts with early.
func New(conn net.Conn, side ws.State, early []byte, limit int) *Conn {
	return &Conn{conn: conn, side: side, limit: limit, in: bufio.NewReaderSize(io.MultiReader(bytes.NewReader(early), conn), smallBuffer)}
}

// Split implements stream.Framing. Fill enforces the limit, and overstates an
// unfinished frame, whose size is known only at its last fragment.
func (w *Conn) Split(b []byte, limit int) (run wire.Run, next int, err error) {
	if run, next, err = wire.Split(b, wire.Head, limit+1); w.continued {
		next = wire.Head + limit
	}
	return run, next, err
}

// Fill implements stream.Framing. It reads through a buffer of its own.
func (w *Conn) Fill(_ io.Reader, buf []byte, have int) (int, error) {
	frame, at := 0, have
	for at < len(buf) && (at == have || w.in.Buffered() > 0) {
		if w.left > 0 {
			n, err := w.readPayload(buf[at:])
			if at += n; err != nil {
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
			if err := w.obey(h.OpCode, control); err != nil {
				return at - have, err
			}
			continue
		case !w.continued:
			w.size = 0
		}
		if total := uint64(w.size) + uint64(h.Length); total > uint64(w.limit) {
			w.closeSoon(ws.StatusMessageTooBig)
			return at - have, wire.TooLarge(total, w.limit)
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

func (w *Conn) readPayload(p []byte) (int, error) {
	n, err := w.in.Read(p[:min(len(p), w.left)])
	if w.fragment.Masked {
		ws.Cipher(p[:n], w.fragment.Mask, int(w.fragment.Length)-w.left)
	}
	w.left -= n
	return n, err
}

// nextHeader consumes a frame header, and a control frame's payload, only when
// all of it has arrived, so that an interrupted read loses nothing. Unless told
// to wait, it returns a nil header where it would have to.
func (w *Conn) nextHeader(wait bool) (*ws.Header, []byte, error) {
	for need := ws.MinHeaderSize; wait || need <= w.in.Buffered(); need = w.in.Buffered() + 1 {
		if some, err := w.in.Peek(need); err != nil {
			if len(some) > 0 && netconn.IsHangUp(err) {
				err = io.ErrUnexpectedEOF
			}
			return nil, nil, err
		}
		if w.in.Buffered() == smallBuffer && w.in.Size() == smallBuffer {
			w.in = bufio.NewReaderSize(w.in, largeBuffer)
			continue
		}
		buffered, _ := w.in.Peek(w.in.Buffered())
		w.view.Reset(buffered)
		h, err := ws.ReadHeaderBuffer(&w.view, w.scratch[:])
		if netconn.IsHangUp(err) {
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
			w.closeSoon(ws.StatusProtocolError)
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

// nng drops a larger frame, whatever its limit for messages.
const largestFrame = 1 << 20

// Encode implements stream.Framing.
func (w *Conn) Encode(to io.Writer, run wire.Run) error {
	w.writing.Lock()
	defer w.writing.Unlock()
	return wire.Reframer{Header: w.appendHeader, Mask: w.maskOutgoing, Largest: largestFrame}.Write(to, run)
}

// appendHeader starts a fragment of a binary message.
func (w *Conn) appendHeader(out []byte, size int, first, last bool) []byte {
	h := ws.Header{Fin: last, OpCode: ws.OpContinuation, Length: int64(size), Masked: w.side.ClientSide()}
	if first {
		h.OpCode = ws.OpBinary
	}
	if h.Masked {
		h.Mask = ws.NewMask()
	}
	w.out, w.outMask = out, h.Mask
	_ = ws.WriteHeaderBuffer(&w.out, h, w.outSpace[:]) // an appender can't fail
	out, w.out = w.out, nil
	return out
}

func (w *Conn) maskOutgoing(part []byte, offset int) {
	if w.side.ClientSide() {
		ws.Cipher(part, w.outMask, offset)
	}
}

type appender []byte

func (a *appender) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}
