//go:build unix

package transport

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// An attempt is the state of tryWrite, kept here so that it allocates nothing.
type attempt struct {
	data  []byte
	n     int
	err   error
	write func(fd uintptr) bool
}

// tryWrite writes as much of p as the kernel takes without waiting.
func (r *rawConn) tryWrite(p []byte) int {
	a := &r.attempt
	if a.write == nil {
		a.write = func(fd uintptr) bool {
			a.n, a.err = unix.Write(int(fd), a.data)
			return true
		}
	}
	r.watch()
	r.asked.Store(true)
	a.data = p
	closed := r.sys.Write(a.write)
	a.data = nil
	if closed != nil || errors.Is(a.err, unix.EAGAIN) || errors.Is(a.err, unix.EINTR) {
		return 0
	}
	r.wrote(max(a.n, 0), a.err)
	return max(a.n, 0)
}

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
