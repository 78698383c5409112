package transport

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A rawConn is the kernel's end of a link, beneath TLS. Progress is measured
// here, because a write deadline that fires would ruin a TLS connection.
type rawConn struct {
	net.Conn
	sys      syscall.RawConn // nil where there is no descriptor
	tcp      *net.TCPConn    // nil on ipc
	written  atomic.Int64
	offered  atomic.Int64          // written, and the write that is under way
	broken   atomic.Pointer[error] // what a write found
	watching atomic.Bool
	vanished func() // called when the peer's host has stopped answering

	mu    sync.Mutex // guards timer
	timer *time.Timer

	attempt       attempt
	asked         atomic.Bool // a lone message went out, so an answer may be near
	rest, backOff int         // reads to pass before polling again, and the next such count
}

// A host that answers nothing for this long has vanished. On an idle link
// keep-alive probes find that out, and on a busy one watch does.
const vanishAfter = 30 * time.Second

func newRawConn(c net.Conn, s settings) *rawConn {
	r := &rawConn{Conn: c}
	if sc, ok := c.(syscall.Conn); ok {
		r.sys, _ = sc.SyscallConn()
	}
	if r.tcp, _ = c.(*net.TCPConn); r.tcp != nil {
		probes := net.KeepAliveConfig{Enable: s.keepAlive && s.keepAliveTime >= 0, Idle: vanishAfter / 3, Interval: vanishAfter / 6, Count: 4}
		if s.keepAliveTime > 0 {
			probes.Idle, probes.Interval = s.keepAliveTime, s.keepAliveTime
		}
		_ = r.tcp.SetKeepAliveConfig(probes) // as with all tuning here, a link works without it
	}
	return r
}

// capBuffers keeps the kernel from hiding a slow reader's progress behind
// megabytes of buffer.
func (r *rawConn) capBuffers(tcpSize int) {
	// The ipc size leaves room under Linux's default maximum for Abort to raise it.
	const ipcSize = 160 << 10
	if r.tcp != nil {
		_ = r.tcp.SetReadBuffer(tcpSize)
		r.setSendBuffer(tcpSize)
	} else {
		r.setSendBuffer(ipcSize)
	}
}

func (r *rawConn) setSendBuffer(size int) {
	if c, ok := r.Conn.(interface{ SetWriteBuffer(int) error }); ok {
		_ = c.SetWriteBuffer(size)
	}
}

// resetOnClose decides whether the peer sees a reset or a clean end when the
// descriptor is closed, whether by Close or by the death of the process.
func (r *rawConn) resetOnClose(reset bool) {
	if r.tcp != nil && reset {
		_ = r.tcp.SetLinger(0)
	} else if r.tcp != nil {
		_ = r.tcp.SetLinger(-1)
	}
}

// An answer that comes within this is worth polling for: being woken by the
// kernel costs a good part of it.
const answerWithin = 50 * time.Microsecond

// Read polls briefly before it sleeps, but only just after a lone write, and
// ever more rarely while that doesn't pay.
func (r *rawConn) Read(p []byte) (int, error) {
	if r.asked.Swap(false) {
		if r.rest > 0 {
			r.rest--
		} else if r.readableWithin(answerWithin) {
			r.backOff /= 2
		} else {
			r.rest, r.backOff = r.backOff, min(2*r.backOff+1, 1024)
		}
	}
	return r.Conn.Read(p)
}

// Write goes in pieces, so that progress shows within a large message even
// where the kernel's queue can't be measured.
func (r *rawConn) Write(p []byte) (total int, err error) {
	const piece = 288 << 10
	for total < len(p) && err == nil {
		var n int
		part := p[total:min(len(p), total+piece)]
		r.offered.Store(r.written.Load() + int64(len(part)))
		r.watch()
		n, err = r.Conn.Write(part)
		r.wrote(n, err)
		total += n
	}
	return total, err
}

func (r *rawConn) wrote(n int, err error) {
	r.written.Add(int64(n))
	// The kernel reports a reset once. If a write gets it, a read sees a clean end.
	if err != nil && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, net.ErrClosed) && !errors.Is(err, os.ErrDeadlineExceeded) {
		broken := err
		r.broken.CompareAndSwap(nil, &broken)
	}
}

// watch checks on the peer's host for as long as it owes an acknowledgement.
// TCP sends no keep-alive probes meanwhile, and TCP_USER_TIMEOUT would also
// end a live peer whose window is closed.
func (r *rawConn) watch() {
	if r.vanished == nil || r.watching.Load() || r.watching.Swap(true) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = time.AfterFunc(vanishAfter/10, func() {
		r.watching.Store(false)
		if r.silence() >= vanishAfter {
			r.vanished()
		} else if r.queued() > 0 {
			r.watch()
		}
	})
}

func (r *rawConn) Close() error {
	r.mu.Lock()
	if r.timer != nil {
		r.timer.Stop()
	}
	r.mu.Unlock()
	return r.Conn.Close()
}

func (r *rawConn) control(f func(fd int)) {
	if r.sys != nil {
		_ = r.sys.Control(func(fd uintptr) { f(int(fd)) }) // fails once closed, leaving the zero result
	}
}
