//go:build linux || darwin

package transport

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// An attempt is the state of tryWrite, kept here so that it allocates nothing.
type attempt struct {
	parts [2][]byte
	n     int
	err   error
	write func(fd uintptr) bool
}

// tryWrite writes as much of head and tail as the kernel takes without waiting.
func (r *rawConn) tryWrite(head, tail []byte) int {
	a := &r.attempt
	if a.write == nil {
		a.write = func(fd uintptr) bool {
			if len(a.parts[1]) == 0 {
				a.n, a.err = unix.Write(int(fd), a.parts[0])
			} else {
				a.n, a.err = unix.Writev(int(fd), a.parts[:])
			}
			return true
		}
	}
	r.watch()
	r.asked.Store(len(head)+len(tail) <= minRead)
	a.parts = [2][]byte{head, tail}
	closed := r.sys.Write(a.write)
	clear(a.parts[:])
	if closed != nil || errors.Is(a.err, unix.EAGAIN) || errors.Is(a.err, unix.EINTR) {
		return 0
	}
	r.wrote(max(a.n, 0), a.err)
	return max(a.n, 0)
}

// awaitInput returns when a read would not wait. It calls idle if it must wait itself.
func (r *rawConn) awaitInput(idle func()) error {
	if r.sys == nil {
		return nil
	}
	waited := false
	return r.sys.Read(func(uintptr) bool {
		if waited || r.poll(unix.POLLIN, 0) {
			return true
		}
		idle()
		waited = true
		return false
	})
}

func (r *rawConn) writableWithin(d time.Duration) bool { return r.poll(unix.POLLOUT, d) }

func (r *rawConn) hungUp() bool { return r.poll(pollHungUp, 0) }

func (r *rawConn) readableWithin(d time.Duration) bool { return r.poll(unix.POLLIN, d) }

// poll spins, because sleeping is what its callers want to avoid.
func (r *rawConn) poll(events int16, within time.Duration) (ready bool) {
	r.control(func(fd int) {
		fds := [1]unix.PollFd{{Fd: int32(fd), Events: events}}
		for start := time.Now(); ; {
			n, _ := unix.Poll(fds[:], 0) // an error is as good as "not yet"
			if ready = n > 0; ready || time.Since(start) >= within {
				return
			}
		}
	})
	return ready
}
