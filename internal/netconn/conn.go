// Package netconn is the kernel's end of a link, beneath TLS. It reports what
// the kernel knows, and draws no conclusions.
package netconn

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
)

// A Conn takes one reader and one writer at a time. Progress is measured here,
// because a write deadline that fires would ruin a TLS connection.
type Conn struct {
	net.Conn
	sys     syscall.RawConn // nil where there is no descriptor
	tcp     *net.TCPConn    // nil on ipc
	heard   atomic.Int64
	parked  atomic.Pointer[time.Time]
	written atomic.Int64
	offered atomic.Int64          // written, and the write that is under way
	broken  atomic.Pointer[error] // what a write found

	attempt attempt
	asked   atomic.Bool // a lone message went out, so an answer may be near
	hunch   await.Hunch
}

// VanishAfter is how long a host may answer nothing before it counts as gone.
const VanishAfter = 30 * time.Second

// New wraps a connection.
func New(c net.Conn) *Conn {
	r := &Conn{Conn: c}
	if sc, ok := c.(syscall.Conn); ok {
		r.sys, _ = sc.SyscallConn()
	}
	r.tcp, _ = c.(*net.TCPConn)
	return r
}

// IsTCP reports whether the kernel's TCP is directly beneath.
func (c *Conn) IsTCP() bool { return c.tcp != nil }

// KeepAlive probes an idle link at the given interval, or for 0 so as to give
// up after VanishAfter, or if it is negative not at all. As with all tuning here, a link works without it.
func (c *Conn) KeepAlive(interval time.Duration) {
	probes := net.KeepAliveConfig{Enable: interval >= 0, Idle: VanishAfter / 3, Interval: VanishAfter / 6, Count: 4}
	if interval > 0 {
		probes.Idle, probes.Interval = interval, interval
	}
	if c.tcp != nil {
		_ = c.tcp.SetKeepAliveConfig(probes)
	}
}

// SetBuffers sizes the kernel's buffers, which it otherwise grows by itself.
func (c *Conn) SetBuffers(size int) {
	if c.SetSendBuffer(size); c.tcp != nil {
		_ = c.tcp.SetReadBuffer(size)
	}
}

// SetSendBuffer sizes only the buffer for output.
func (c *Conn) SetSendBuffer(size int) {
	if sized, ok := c.Conn.(interface{ SetWriteBuffer(int) error }); ok {
		_ = sized.SetWriteBuffer(size)
	}
}

// ResetOnClose decides whether the peer sees a reset or a clean end when the
// descriptor is closed, whether by Close or by the death of the process.
func (c *Conn) ResetOnClose(reset bool) {
	if c.tcp != nil && reset {
		_ = c.tcp.SetLinger(0)
	} else if c.tcp != nil {
		_ = c.tcp.SetLinger(-1)
	}
}

// CloseWrite ends the output and leaves the input open.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Read polls briefly before it sleeps, but only just after a lone write, and
// ever more rarely while that doesn't pay.
func (c *Conn) Read(p []byte) (int, error) {
	if c.asked.Swap(false) {
		c.hunch.Follow(func() bool { return c.readableWithin(await.AnswerWithin) })
	}
	n, err := c.Conn.Read(p)
	c.Hear(n)
	return n, err
}

// Hear notes bytes from the peer, which may have come another way.
func (c *Conn) Hear(n int) { c.heard.Add(int64(n)) }

// Heard counts them.
func (c *Conn) Heard() int64 { return c.heard.Load() }

// Park makes Close only free blocked calls, so that Stands can still be asked.
// The caller then closes the connection beneath.
func (c *Conn) Park() { c.parked.Store(new(time.Now())) }

// Parked reports whether Park has been called.
func (c *Conn) Parked() bool { return c.parked.Load() != nil }

// Close closes the connection, unless it is parked.
func (c *Conn) Close() error {
	if c.Parked() {
		return c.SetDeadline(LongAgo)
	}
	return c.Conn.Close()
}

// Stands reports whether nothing has happened to a parked connection: no input,
// no end, and no sign that its host has vanished. Where that can't be known, it
// stands for five minutes.
func (c *Conn) Stands() bool {
	known := CanMeasureQueue && c.sys != nil
	return !c.stirred() && c.Silence() < VanishAfter && (known || time.Since(*c.parked.Load()) < 5*time.Minute)
}

// Write goes in pieces, so that progress shows within a large message even
// where the kernel's queue can't be measured.
func (c *Conn) Write(p []byte) (total int, err error) {
	const piece = 288 << 10
	for total < len(p) && err == nil {
		var n int
		part := p[total:min(len(p), total+piece)]
		c.offered.Store(c.written.Load() + int64(len(part)))
		n, err = c.Conn.Write(part)
		c.wrote(n, err)
		total += n
	}
	return total, err
}

// TryWrite writes as much of head and tail as the kernel takes without waiting.
// With a tail it goes on for as long as the peer keeps taking.
func (c *Conn) TryWrite(head, tail []byte) (total int) {
	c.asked.Store(len(head)+len(tail) <= 4<<10)
	for c.sys != nil {
		n := c.writeOnce(head[min(total, len(head)):], tail[max(0, total-len(head)):])
		if total += n; n == 0 || tail == nil || total == len(head)+len(tail) || !c.writableWithin(await.AnswerWithin) {
			break
		}
	}
	return total
}

func (c *Conn) wrote(n int, err error) {
	c.written.Add(int64(n))
	if err != nil && !IsBrokenPipe(err) && !errors.Is(err, net.ErrClosed) && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.broken.CompareAndSwap(nil, new(err))
	}
}

// Written counts the bytes of the writes that have returned.
func (c *Conn) Written() int64 { return c.written.Load() }

// Offered also counts those of one that is under way.
func (c *Conn) Offered() int64 { return max(c.offered.Load(), c.written.Load()) }

// Broken returns the reset that a write has met. The kernel reports one only
// once, so a read then sees a clean end.
func (c *Conn) Broken() error {
	if broken := c.broken.Load(); broken != nil {
		return *broken
	}
	return nil
}

func (c *Conn) control(f func(fd int)) {
	if c.sys != nil {
		_ = c.sys.Control(func(fd uintptr) { f(int(fd)) }) // fails once closed, leaving the zero result
	}
}

// IsHangUp reports whether err says that the peer closed the connection.
func IsHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || IsReset(err) || IsBrokenPipe(err)
}

// IsReset reports whether the peer has reset the connection.
func IsReset(err error) bool { return isAny(err, resets) }

// IsBrokenPipe reports whether a write has found its reader gone.
func IsBrokenPipe(err error) bool { return isAny(err, brokenPipes) }

func isAny(err error, kinds []error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// LongAgo is a deadline that has passed.
var LongAgo = time.Unix(1, 0)

// IPC has the settings of an ipc listener.
type IPC struct {
	Mode                  fs.FileMode // 0 leaves it to the umask
	UID, GID              int         // -1 leaves them
	PipeACL               string
	PipeInput, PipeOutput int32
}
