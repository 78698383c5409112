package plain

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/stream"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

var vanishAfter = netconn.VanishAfter // shorter in tests

// kernel is the line of a tcp, TLS, WebSocket or ipc stream.
type kernel struct {
	*stream.Conn
	ipc         bool
	greeting    int64 // bytes written before any message
	pinged      bool  // something is written even on an idle link
	finishing   atomic.Bool
	answered    atomic.Bool // the peer has ended its side
	once        sync.Once
	undelivered atomic.Int64 // as found when the link ended
	watching    atomic.Bool
	watchdog    *time.Timer
}

// OverKernel returns the line of a connection. Its buffers are capped, or the
// kernel would hide a slow reader's progress behind megabytes. If this end
// sends, its death will look like a break.
func OverKernel(c *stream.Conn, sends bool, tcpBuffer int) Line {
	// This leaves room under Linux's default maximum for Abort to raise it.
	const ipcBuffer = 160 << 10
	k := &kernel{Conn: c, ipc: c.Framing() == stream.IPC, greeting: c.Written()}
	if k.ipc {
		c.Kernel.SetBuffers(ipcBuffer)
	} else {
		c.Kernel.SetBuffers(tcpBuffer)
	}
	c.Kernel.ResetOnClose(sends)
	k.watchdog = time.AfterFunc(vanishAfter, k.checkHost)
	k.watchdog.Stop()
	if framing, ok := c.Framing().(interface{ Pings() bool }); ok && framing.Pings() {
		k.pinged = true
		k.watch()
	}
	return k
}

func (k *kernel) Write(run wire.Run) error {
	k.watch()
	return k.Conn.Write(run)
}

func (k *kernel) Offer(run wire.Run, tail []byte) wire.Outcome {
	k.watch()
	return k.Conn.Offer(run, tail)
}

// watch checks on the peer's host for as long as it owes an acknowledgement.
// TCP sends no keep-alive probes meanwhile, and TCP_USER_TIMEOUT would also
// end a live peer whose window is closed.
func (k *kernel) watch() {
	if k.Kernel.IsTCP() && !k.watching.Load() && !k.watching.Swap(true) {
		k.watchdog.Reset(vanishAfter / 10)
	}
}

func (k *kernel) checkHost() {
	k.watching.Store(false)
	if k.Kernel.Silence() >= vanishAfter {
		k.Close(fmt.Errorf("the peer's host has not answered for %v", vanishAfter))
	} else if k.Kernel.Queued() > 0 || k.pinged && k.Context().Err() == nil {
		k.watch()
	}
}

func (k *kernel) Progress() (mark int64, undelivered int) {
	queued := k.Kernel.Queued()
	switch mark = k.Written() - int64(queued); {
	case k.Context().Err() != nil || k.ipc: // what is written on ipc is in the peer's own queue
		return mark, int(k.undelivered.Load())
	case k.finishing.Load() && !netconn.CanMeasureQueue:
		if k.Written()-int64(k.Trailing()) > k.greeting && !k.answered.Load() {
			return mark, 1 // only the peer's own end says that it has everything
		}
	case k.finishing.Load():
		queued-- // the FIN
	}
	return mark, max(0, queued-k.Trailing())
}

// Coarse is true where progress shows only when a write returns. The peer's TCP takes
// data in steps, and one step may be too small to wake the writer.
func (k *kernel) Coarse() bool { return !netconn.CanMeasureQueue && !k.ipc && !k.finishing.Load() }

// Finish waits for the peer's acknowledgement or its close, because closing
// with unread input would reset the link and destroy what is still on its way.
// A peer that is quick to close can make our last words fail, and then only its
// answer, which is still to be read, may show that it has everything.
func (k *kernel) Finish() {
	k.finishing.Store(true)
	if err := k.CloseWrite(); !k.ipc && !errors.Is(err, errors.ErrUnsupported) {
		_ = await.Poll(k.Context(), func() bool { return netconn.CanMeasureQueue && (err != nil || k.Kernel.Queued() == 0) })
	}
}

func (k *kernel) Abort() {
	if _, undelivered := k.Progress(); k.finishing.Load() && undelivered == 0 {
		k.Close(nil) // the peer has every message, and is merely slow to say goodbye
	} else {
		k.Close(errAborted)
	}
}

func (k *kernel) Close(cause error) {
	k.once.Do(func() {
		// Ending inside a frame shows a break too. A unix socket has no reset, and
		// where the queue can't be measured, one would destroy an unknown amount.
		reset := cause != nil
		if reset && (k.ipc || !netconn.CanMeasureQueue) && !k.StopWriting() {
			k.Kernel.SetSendBuffer(4 << 20) // more room for input would draw in messages that nobody reads
			reset = !k.BeginFrame()
		}
		_, undelivered := k.Progress()
		k.undelivered.Store(int64(undelivered))
		k.Kernel.ResetOnClose(reset)
		k.Conn.Close(cause)
		k.watchdog.Stop()
	})
}

// Fate waits for the writer too, which may have been given the kernel's one
// report of a reset.
func (k *kernel) Fate(err error) error {
	if k.ipc && netconn.IsReset(err) && !errors.Is(err, stream.ErrCutFrame) {
		// On ipc this only means that the peer left some of our bytes unread.
		k.undelivered.Store(1)
		err = io.EOF
	}
	k.answered.Store(netconn.IsHangUp(err) && !netconn.IsReset(err))
	switch k.Close(nil); {
	case !errors.Is(err, io.EOF):
		return err
	case k.ipc:
		return nil
	}
	return k.Kernel.Broken()
}
