//go:build unix

package netconn

import "syscall"

// sharesPorts says that SO_REUSEADDR lets nobody take a port that is in use.
const sharesPorts = true

var (
	resets      = []error{syscall.ECONNRESET}
	brokenPipes = []error{syscall.EPIPE}
)

func setOption(fd uintptr, option, value int) {
	_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, option, value)
}
