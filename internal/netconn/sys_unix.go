//go:build (linux || darwin) && !portable

package netconn

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// An attempt is the state of writeOnce, kept here so that it allocates nothing.
type attempt struct {
	parts [2][]byte
	n     int
	err   error
	write func(fd uintptr) bool
}

func (c *Conn) writeOnce(head, tail []byte) int {
	a := &c.attempt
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
	a.parts = [2][]byte{head, tail}
	closed := c.sys.Write(a.write)
	clear(a.parts[:])
	if closed != nil || errors.Is(a.err, unix.EAGAIN) || errors.Is(a.err, unix.EINTR) {
		return 0
	}
	c.wrote(max(a.n, 0), a.err)
	return max(a.n, 0)
}

// AwaitInput returns when a read would not wait. It calls idle if it must wait itself.
func (c *Conn) AwaitInput(idle func()) error {
	if c.sys == nil {
		return nil
	}
	waited := false
	return c.sys.Read(func(uintptr) bool {
		if waited || c.poll(unix.POLLIN, 0) {
			return true
		}
		idle()
		waited = true
		return false
	})
}

func (c *Conn) writableWithin(d time.Duration) bool { return c.poll(unix.POLLOUT, d) }

// HungUp reports whether the peer has closed, even though input may be left.
func (c *Conn) HungUp() bool { return c.poll(pollHungUp, 0) }

func (c *Conn) stirred() bool { return c.readableWithin(0) }

func (c *Conn) readableWithin(d time.Duration) bool { return c.poll(unix.POLLIN, d) }

// poll spins, because sleeping is what its callers want to avoid.
func (c *Conn) poll(events int16, within time.Duration) (ready bool) {
	c.control(func(fd int) {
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
