package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A conn is one link on any transport. It implements wire.Stream, with that
// interface's rules for concurrent use. This file has its life and its
// endings; read.go and write.go move the frames.
type conn struct {
	raw      *rawConn
	tls      *tls.Conn
	tlsState *tls.ConnectionState
	stream   net.Conn // tls if there is one, else raw
	ws       *webSocket
	peer     *Peer
	ipc      bool
	sender   bool // one of our sockets that sends, so a death must look like a break

	reader
	writer

	ctx         context.Context // ends with the link; its cause is for Read
	cancel      context.CancelCauseFunc
	once        sync.Once
	dataEnd     atomic.Int64 // bytes written before the goodbye; 0 until Finish
	undelivered atomic.Int64 // as found when the link ended
}

func newConn(e *endpoint, raw net.Conn, s settings) *conn {
	c := &conn{raw: newRawConn(raw, s), peer: &Peer{Addr: e.peerAddr(raw)}, ipc: e.addr.Network == "unix"}
	c.stream, c.limit, c.head = c.raw, s.MaxSize, wire.Head
	if c.ipc {
		c.head = wire.IPCHead
	}
	if !e.stock {
		c.raw.capBuffers(s.SocketBuffer)
		c.sender, c.deaf = e.proto.Self != mangos.ProtoSub, e.proto.Self == mangos.ProtoPub
	}
	return c
}

// open follows a successful handshake.
func (c *conn) open() {
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	if c.sender {
		c.raw.resetOnClose(true)
	}
	if c.sender && c.raw.tcp != nil {
		c.raw.vanished = func() { c.end(fmt.Errorf("the peer's host has not answered for %v", vanishAfter), true) }
	}
}

// Progress implements wire.Sink.
func (c *conn) Progress() (mark int64, undelivered int) {
	written, queued := c.raw.written.Load(), c.raw.queued()
	switch end := c.dataEnd.Load(); {
	case c.ctx.Err() != nil || c.ipc: // what is written on ipc is in the peer's own queue
		undelivered = int(c.undelivered.Load())
	case end > 0: // the goodbye and the FIN are not the user's data
		undelivered = max(0, queued-1-int(max(c.raw.offered.Load(), end)-end))
	default:
		undelivered = queued
	}
	return written - int64(queued), undelivered
}

// Finish implements wire.Sink. It waits for the peer's acknowledgement or its
// close, because closing with unread input would reset the link and destroy
// what is still on its way.
func (c *conn) Finish() {
	c.dataEnd.CompareAndSwap(0, c.raw.written.Load()) // a WebSocket may have said goodbye already
	if c.ws != nil {
		c.sayGoodbye()
	}
	if c.tls != nil {
		_ = c.tls.CloseWrite() // a link that has failed is the reader's to report
	}
	half, ok := c.raw.Conn.(interface{ CloseWrite() error })
	if !ok || half.CloseWrite() != nil || c.ipc {
		return
	}
	_ = await.Poll(c.ctx, func() bool { return canMeasureQueue && c.raw.queued() == 0 })
}

var errAborted = errors.New("this end broke the link")

// Abort implements wire.Sink.
func (c *conn) Abort() { c.end(errAborted, true) }

// Close implements wire.Sink.
func (c *conn) Close() error {
	c.end(io.EOF, false)
	c.writing.Lock() // a write that is just failing has then left its error
	defer c.writing.Unlock()
	if broken := c.raw.broken.Load(); broken != nil && !c.ipc {
		return *broken
	}
	return nil
}

func (c *conn) end(cause error, reset bool) {
	c.once.Do(func() {
		if reset && c.ipc {
			c.endInsideFrame()
		}
		_, undelivered := c.Progress()
		c.undelivered.Store(int64(undelivered))
		c.cancel(cause)
		c.raw.resetOnClose(reset)
		_ = c.raw.Close()
	})
}

// HungUp implements wire.Source.
func (c *conn) HungUp() bool { return c.ctx.Err() != nil || c.raw.hungUp() }

// Interrupt implements wire.Source. Unlike a write, a TLS read survives its deadline.
func (c *conn) Interrupt() { _ = c.raw.SetReadDeadline(longAgo) }

var longAgo = time.Unix(1, 0)
