//go:build !portable

package shm

import (
	"cmp"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A stream is a wire.Stream, with that interface's rules for concurrent use. This
// file has its life and its sleep; read_linux.go and write_linux.go move the frames.
// Every number in the region may be a lie, so each is read once and checked.
type stream struct {
	kernel *netconn.Conn
	socket syscall.RawConn
	memory *wire.Buffer // unmapped when the stream and every lent chunk have let go
	local  bool         // the peer is in this process

	reader
	writer

	gone   atomic.Bool     // nothing will wake this end any more
	ctx    context.Context // ends with Close; its cause is for Read
	cancel context.CancelCauseFunc
	once   sync.Once
}

// The race detector can't see through shared memory, so within a process each
// write and read touch this too.
var order atomic.Int32

func newStream(kernel *netconn.Conn, socket *net.UnixConn, memory *wire.Buffer, dialled bool, limit int, local bool) *stream {
	r, out := (*region)(unsafe.Pointer(&memory.B[0])), 1
	if dialled {
		out = 0
	}
	s := &stream{
		kernel: kernel, memory: memory, local: local,
		in: &r.lanes[1-out], input: &r.data[1-out], limit: limit, news: await.NewBell(),
		out: &r.lanes[out], output: &r.data[out], free: 1<<chunks - 2, room: await.NewBell(),
	}
	s.socket, _ = socket.SyscallConn() // it fails only for a nil socket
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.enter(0)
	go s.listen()
	return s
}

// listen passes the peer's wake-ups on, until reading the socket fails.
func (s *stream) listen() {
	for buf := make([]byte, 64); !s.gone.Load(); {
		if _, err := s.kernel.Conn.Read(buf); err != nil {
			s.gone.Store(true)
		}
		s.news.Ring()
		s.room.Ring()
	}
}

// wake wakes the peer if it sleeps on this flag. It never waits: a socket that is
// full will wake the peer anyway.
func (s *stream) wake(sleeps *word) {
	if sleeps.Load() != 0 && sleeps.Swap(0) != 0 {
		_ = s.socket.Control(func(fd uintptr) { _ = unix.Send(int(fd), []byte{0}, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
	}
}

// sleep waits for the bell, unless there is news once the flag is up.
func (s *stream) sleep(sleeps *word, bell await.Bell, hasNews func() bool) {
	if sleeps.Store(1); !hasNews() && !s.gone.Load() {
		select {
		case <-bell:
		case <-s.ctx.Done():
		}
	}
	sleeps.Store(0)
}

// HungUp implements wire.Source.
func (s *stream) HungUp() bool { return s.ctx.Err() != nil || s.gone.Load() || s.kernel.HungUp() }

// Close implements wire.Stream. What has been written stays for the peer to read.
func (s *stream) Close(cause error) {
	s.cancel(cmp.Or(cause, io.EOF))
	s.once.Do(func() {
		_ = s.kernel.Close()
		s.reading.Lock()
		defer s.reading.Unlock()
		s.writing.Lock()
		defer s.writing.Unlock()
		s.in.readerSleeps.Store(1) // so that a peer which stirs shows it on a parked socket
		s.chunk.Release()
		s.frame.Buf.Release()
		s.memory.Release()
	})
}
