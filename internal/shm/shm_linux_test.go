//go:build !portable

package shm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sockets(t *testing.T) (ends [2]*net.UnixConn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		conn, err := net.FileConn(file)
		must(t, errors.Join(err, file.Close()))
		ends[i] = conn.(*net.UnixConn)
		t.Cleanup(func() { _ = conn.Close() })
	}
	return ends
}

func linked(t *testing.T) (from, to *stream) {
	ends, dialled := sockets(t), make(chan wire.Stream)
	go func() {
		s, _ := Agree(netconn.New(ends[0]), true, wire.MaxSize) // without it, the assertion below fails
		dialled <- s
	}()
	accepted, err := Agree(netconn.New(ends[1]), false, wire.MaxSize)
	must(t, err)
	from, to = (<-dialled).(*stream), accepted.(*stream)
	t.Cleanup(func() {
		from.Close(nil)
		to.Close(nil)
	})
	return from, to
}

func body(n, size int) []byte { return bytes.Repeat([]byte{byte(n), byte(n >> 8)}, size)[:size] }

func write(s *stream, first int, sizes []int) error {
	total := 0
	for _, size := range sizes {
		total += wire.Head + size
	}
	run := wire.NewRun(total)
	defer run.Buf.Release()
	for i, size := range sizes {
		run.Add(wire.Prefix{}, body(first+i, size))
	}
	if s.Offer(run, nil) == wire.Sent {
		return nil
	}
	return s.Write(run)
}

func TestRunsStayIntactHoweverLongTheyAreHeld(t *testing.T) {
	for seed := range uint64(8) {
		from, to := linked(t)
		random := rand.New(rand.NewPCG(seed, 0))
		sizes := make([]int, 600)
		for i := range sizes {
			sizes[i] = []int{random.IntN(9), random.IntN(300), random.IntN(70_000), chunkSize - 20 + random.IntN(20), random.IntN(3 * chunkSize)}[random.IntN(60)/13]
		}
		written := make(chan error, 1)
		go func() {
			var err error
			for n, count := 0, 0; n < len(sizes) && err == nil; n += count {
				count = min(n%7+1, len(sizes)-n)
				err = write(from, n, sizes[n:n+count])
			}
			from.Close(nil) // the rest must still arrive
			written <- err
		}()
		held, n := map[int]wire.Run{}, 0
		check := func(first int) {
			i := first
			for got := range held[first].Bodies() {
				if !bytes.Equal(got, body(i, sizes[i])) {
					t.Fatalf("seed %d: message %d is damaged", seed, i)
				}
				i++
			}
			held[first].Buf.Release()
			delete(held, first)
		}
		for run, err := to.Read(); !errors.Is(err, io.EOF); run, err = to.Read() {
			must(t, err)
			if held[n] = run; random.Uint64N(8) > seed { // with the last seed, all are held to the end
				check(n)
			}
			n += run.Count
		}
		to.Close(nil)
		for first := range held {
			check(first)
		}
		if must(t, <-written); n != len(sizes) || mapped.Load() != 0 {
			t.Fatalf("seed %d: %d messages came, and %d mappings are left", seed, n, mapped.Load())
		}
	}
}

func TestEachImpossibleNumberEndsTheStream(t *testing.T) {
	for name, state := range map[string]uint64{
		"beyond its chunk": chunkSize + 1, "backwards": 3, "no such successor": 108 | (chunks+1)<<32, "its own successor": 108 | 1<<32,
	} {
		from, to := linked(t)
		must(t, write(from, 0, []int{100}))
		run, err := to.Read()
		must(t, err)
		run.Buf.Release()
		from.out.state[0].Store(state)
		if _, err := to.Read(); !errors.Is(err, wire.ErrScribbled) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for name, freed := range map[string]uint64{"the writer's own": 1, "one that is free": 4, "no such chunk": 1 << chunks} {
		from, to := linked(t)
		must(t, write(from, 0, []int{quietFill}))
		to.in.freed.Store(freed)
		failed := write(from, 1, []int{1})
		if _, err := from.Read(); failed == nil || !errors.Is(err, wire.ErrScribbled) {
			t.Errorf("giving back %s: %v, %v", name, failed, err)
		}
	}
}

func TestOnlyASealedFileOfTheRightSizeIsTaken(t *testing.T) {
	for _, c := range []struct{ size, seals int }{{regionSize, 0}, {regionSize, unix.F_SEAL_GROW | unix.F_SEAL_SEAL}, {4096, seals}, {regionSize, seals | unix.F_SEAL_WRITE}} {
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		must(t, errors.Join(err, unix.Ftruncate(fd, int64(c.size))))
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, c.seals)
		ends := sockets(t)
		_, _, sent := ends[0].WriteMsgUnix([]byte{yes}, unix.UnixRights(fd), nil)
		must(t, errors.Join(err, sent, unix.Close(fd)))
		s, err := Agree(netconn.New(ends[1]), false, 0)
		answer := []byte{yes}
		if _, _ = ends[0].Read(answer); s != nil || err != nil || answer[0] != no {
			t.Errorf("%+v: %v, %v, answered %d", c, s, err, answer[0])
		}
	}
}

func TestAQuietLinkTouchesLittleMemory(t *testing.T) {
	from, to := linked(t)
	for n := range 50_000 {
		must(t, write(from, n, []int{100}))
		run, err := to.Read()
		must(t, err)
		run.Buf.Release()
	}
	resident, page := make([]byte, regionSize/4096), os.Getpagesize()
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&to.memory.B[0])), uintptr(regionSize), uintptr(unsafe.Pointer(&resident[0]))); errno != 0 {
		t.Fatal(errno)
	}
	if size := bytes.Count(resident, []byte{1}) * page; size > 2*quietFill+4*page {
		t.Errorf("%d bytes are in use", size)
	}
}

func TestAReaderWithNothingToReadSleeps(t *testing.T) {
	from, to := linked(t)
	must(t, write(from, 0, []int{1}))
	run, err := to.Read()
	must(t, err)
	run.Buf.Release()
	ended := make(chan error)
	go func() {
		_, err := to.Read()
		ended <- err
	}()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, await.Poll(ctx, func() bool { return from.out.readerSleeps.Load() == 1 }))
	if to.Interrupt(); !errors.Is(<-ended, wire.ErrInterrupted) {
		t.Error("it was not interrupted")
	}
}

// Header is the size of a region's counters.
const Header = int(unsafe.Sizeof(region{}.lanes))

// Scribble lets f write to the newest region, as a peer could.
func Scribble(f func(region []byte)) {
	spy.Lock()
	defer spy.Unlock()
	if spy.newest != nil {
		f(spy.newest)
	}
}

var spy struct {
	sync.Mutex
	newest []byte
}

func init() {
	mmap = func(fd int, offset int64, size, protection, flags int) (memory []byte, err error) {
		spy.Lock()
		defer spy.Unlock()
		spy.newest, err = unix.Mmap(fd, offset, size, protection, flags)
		return spy.newest, err
	}
	munmap = func(memory []byte) error {
		spy.Lock()
		defer spy.Unlock()
		if spy.newest != nil && &spy.newest[0] == &memory[0] {
			spy.newest = nil
		}
		return unix.Munmap(memory)
	}
}
