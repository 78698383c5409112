package ws

import (
	"fmt"
	"io"
	"time"

	"github.com/gobwas/ws"

	"github.com/mangrove-sp/mangrove/internal/await"
)

// obey answers a control frame. A close frame ends the stream.
func (w *Conn) obey(op ws.OpCode, payload []byte) error {
	switch {
	case op == ws.OpPing && w.ping.Swap(&payload) == nil:
		go w.pong() // the writer may be blocked, and the reader must not wait for it
	case op == ws.OpClose:
		code, reason := ws.ParseCloseFrameData(payload)
		if len(payload) > 0 && ws.CheckCloseFrameData(code, reason) != nil {
			w.closeSoon(ws.StatusProtocolError)
			return fmt.Errorf("WebSocket: the peer's close frame is malformed: %q", payload)
		}
		w.closeSoon(ws.StatusNormalClosure)
		if code.Empty() || code == ws.StatusNormalClosure || code == ws.StatusGoingAway {
			return io.EOF
		}
		return fmt.Errorf("the peer closed the WebSocket with status %d %q", code, reason)
	}
	return nil
}

// pong answers pings until it has answered the latest.
func (w *Conn) pong() {
	for answered := false; !answered; {
		ping := w.ping.Load()
		_ = w.writeControl(ws.NewPongFrame(*ping)) // a link that has failed is the reader's to report
		answered = w.ping.CompareAndSwap(ping, nil)
	}
}

// keepPinging keeps a proxy from taking the link for idle, for as long as it works.
func (w *Conn) keepPinging(period time.Duration) {
	time.AfterFunc(period, func() {
		if w.writeControl(ws.NewPingFrame(nil)) == nil {
			w.keepPinging(period)
		}
	})
}

// Pings reports whether this end writes by itself on an idle link.
func (w *Conn) Pings() bool { return w.pings }

// CloseWrite sends the close frame.
func (w *Conn) CloseWrite() error { return w.close(ws.StatusNormalClosure) }

func (w *Conn) close(code ws.StatusCode) error {
	return w.writeControl(ws.NewCloseFrame(ws.NewCloseFrameBody(code, "")))
}

// closeSoon is the reader's last word.
func (w *Conn) closeSoon(code ws.StatusCode) {
	_ = w.conn.SetWriteDeadline(time.Now().Add(await.LastWord))
	_ = w.close(code)
}

func (w *Conn) writeControl(f ws.Frame) error {
	w.writing.Lock()
	defer w.writing.Unlock()
	if w.saidBye {
		return io.ErrClosedPipe
	}
	if w.saidBye = f.Header.OpCode == ws.OpClose; w.side.ClientSide() {
		f = ws.MaskFrame(f)
	}
	_, err := w.conn.Write(ws.MustCompileFrame(f))
	return err
}
