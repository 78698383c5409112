//go:build unix

package transport

import (
	"errors"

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
	a.data = p
	closed := r.sys.Write(a.write)
	a.data = nil
	if closed != nil || errors.Is(a.err, unix.EAGAIN) || errors.Is(a.err, unix.EINTR) {
		return 0
	}
	r.wrote(max(a.n, 0), a.err)
	return max(a.n, 0)
}

func (r *rawConn) hungUp() (hungUp bool) {
	r.control(func(fd int) {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: pollHungUp}}, 0)
		hungUp = err == nil && n > 0
	})
	return hungUp
}
