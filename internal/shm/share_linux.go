//go:build !portable

package shm

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"unsafe"

	"go.nanomsg.org/mangos/v3"
	"golang.org/x/sys/unix"

	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A region is the memory of one link. The dialler writes to the first lane.
type region struct {
	lanes [2]lane
	_     [4096 - 2*unsafe.Sizeof(lane{})]byte
	data  [2][chunks][chunkSize]byte
}

// A chunk has room for a segment of the sender's log.
const chunks, chunkSize = 8, 272 << 10

// A lane is one direction of a link: a stream of bytes in a chain of chunks. The
// writer picks any free one to go on with, so a chunk that is lent out for long
// holds up nothing.
type lane struct {
	// Each chunk's bytes so far and, from bit 32, its successor's index plus one.
	state [chunks]word
	freed word // a bit for each chunk that the reader has given back
	// A side sets its flag before it sleeps. The other clears it and writes to the socket.
	readerSleeps, writerSleeps word
}

// A word has cache lines to itself.
type word struct {
	atomic.Uint64
	_ [120]byte
}

const regionSize = int(unsafe.Sizeof(region{}))

// Sealed so, the file can't shrink under a mapping, which would be a SIGBUS.
const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

var (
	mapped       atomic.Int32
	mmap, munmap = unix.Mmap, unix.Munmap // watched in tests
)

// share is Agree, unless it has not tried, because the peer is another user's.
func share(kernel *netconn.Conn, dialled bool, limit int) (_ wire.Stream, tried bool, err error) {
	socket, isUnix := kernel.Conn.(*net.UnixConn)
	peer := kernel.Credentials()
	if uid, known := peer[mangos.OptionPeerUID]; !isUnix || !known || uid != os.Geteuid() {
		return nil, false, nil
	}
	agree := take
	if dialled {
		agree = offer
	}
	memory, agreed, err := agree(socket)
	if err != nil || !agreed {
		memory.Release()
		return nil, true, err
	}
	return newStream(kernel, socket, memory, dialled, limit, peer[mangos.OptionPeerPID] == os.Getpid()), true, nil
}

func offer(socket *net.UnixConn) (memory *wire.Buffer, agreed bool, err error) {
	fd, failed := unix.MemfdCreate("mangrove", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if failed == nil {
		defer unix.Close(fd)
		_ = unix.Ftruncate(fd, int64(regionSize)) // attach finds out if these have failed
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
		memory = attach(fd)
	}
	sent := false
	if memory != nil {
		_, _, failed = socket.WriteMsgUnix([]byte{yes}, unix.UnixRights(fd), nil)
		sent = failed == nil
	}
	if !sent {
		_, _ = socket.Write([]byte{no}) // if this fails, so does the read
	}
	answer := []byte{no}
	_, err = io.ReadFull(socket, answer)
	return memory, sent && answer[0] == yes, err
}

// take gets no descriptor if a proxy lies between, or if this process has none to spare.
func take(socket *net.UnixConn) (memory *wire.Buffer, agreed bool, err error) {
	answer, control := []byte{no}, make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := socket.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, false, err
	}
	messages, _ := unix.ParseSocketControlMessage(control[:size]) // the kernel has made them
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			if memory == nil {
				memory = attach(fd)
			}
			_ = unix.Close(fd)
		}
	}
	if memory != nil {
		answer[0] = yes
	}
	_, err = socket.Write(answer)
	return memory, memory != nil, err
}

// attach maps a file if that is safe whatever the peer does to it, or returns nil.
func attach(fd int) *wire.Buffer {
	var file unix.Stat_t
	var system unix.Statfs_t
	has, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || has&seals != seals || unix.Fstat(fd, &file) != nil || file.Size != int64(regionSize) ||
		unix.Fstatfs(fd, &system) != nil || system.Type != unix.TMPFS_MAGIC { // huge pages can run out
		return nil
	}
	if mapped.Add(1) <= MaxLinks.Load() {
		if memory, err := mmap(fd, 0, regionSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err == nil {
			return wire.Borrow(memory, func() {
				_ = munmap(memory) // it has no reason to fail
				mapped.Add(-1)
			})
		}
	}
	mapped.Add(-1)
	return nil
}
