// Package stream moves runs of frames over a connection, in whichever framing
// its transport has.
package stream

import (
	"cmp"
	"context"
	"io"

	"github.com/mangrove-sp/mangrove/internal/netconn"
)

// A Conn is a wire.Stream, with that interface's rules for concurrent use.
// This file has its life; read.go and write.go move the frames.
type Conn struct {
	Kernel  *netconn.Conn
	bytes   io.ReadWriter // Kernel, or a layer above it such as TLS
	framing Framing
	// bare means that nothing lies between the frames and the kernel, so a write
	// can stop at any byte, and the kernel knows of all unread input.
	bare bool

	reader
	writer

	ctx    context.Context // ends with the link; its cause is for Read
	cancel context.CancelCauseFunc
}

// New returns a stream that refuses bodies over limit. budget may be nil.
func New(kernel *netconn.Conn, bytes io.ReadWriter, framing Framing, limit int, budget *Budget) *Conn {
	c := &Conn{Kernel: kernel, bytes: bytes, framing: framing, limit: limit, budget: budget}
	c.bare = bytes == io.ReadWriter(kernel) && (framing == TCP || framing == IPC || framing == Tracked)
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// Context ends when the stream is closed.
func (c *Conn) Context() context.Context { return c.ctx }

// Framing returns the stream's framing.
func (c *Conn) Framing() Framing { return c.framing }

// CloseWrite says goodbye on each layer. Its error is the kernel's: a link
// that has failed is the reader's to report.
func (c *Conn) CloseWrite() error {
	type half interface{ CloseWrite() error }
	if layer, ok := c.framing.(half); ok {
		_ = layer.CloseWrite()
	}
	if layer, ok := c.bytes.(half); ok && c.bytes != io.ReadWriter(c.Kernel) {
		_ = layer.CloseWrite()
	}
	return c.Kernel.CloseWrite()
}

// Close implements wire.Stream. A write that is just failing has returned
// when it does.
func (c *Conn) Close(cause error) {
	c.cancel(cmp.Or(cause, io.EOF))
	_ = c.Kernel.Close()
	c.budget.release(c)
	c.StopWriting()
}

// HungUp implements wire.Source.
func (c *Conn) HungUp() bool { return c.ctx.Err() != nil || c.Kernel.HungUp() }

// Interrupt implements wire.Source. Unlike a write, a TLS read survives its deadline.
func (c *Conn) Interrupt() { _ = c.Kernel.SetReadDeadline(netconn.LongAgo) }

// Written implements wire.Stream.
func (c *Conn) Written() int64 { return c.Kernel.Written() }
