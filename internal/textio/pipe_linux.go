package textio

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// awaitRoom returns how much w takes without blocking, or 0 if that is unknown.
// While it waits for a pipe, it calls stirred whenever the reader has taken a byte.
func awaitRoom(w io.Writer, stirred func()) int {
	const page, lookEvery = 4 << 10, 200 // milliseconds
	f, ok := w.(*os.File)
	if !ok {
		return 0
	}
	size, err := unix.FcntlInt(f.Fd(), unix.F_GETPIPE_SZ, 0)
	if err != nil {
		return 0
	}
	fds := []unix.PollFd{{Fd: int32(f.Fd()), Events: unix.POLLOUT}}
	for before := 0; ; {
		ready, _ := unix.Poll(fds, lookEvery) // after a signal it looks again
		queued, _ := unix.IoctlGetInt(int(f.Fd()), unix.TIOCINQ)
		if ready > 0 {
			return max(page, size-queued-page)
		} else if queued < before {
			stirred()
		}
		before = queued
	}
}
