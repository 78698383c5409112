//go:build !portable

package netconn

import "golang.org/x/sys/unix"

// Here poll reports the peer's end only if it is asked to.
const pollHungUp = unix.POLLHUP
