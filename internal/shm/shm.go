// Package shm moves a tracked ipc link's frames through shared memory, where both
// ends can. The socket beneath then only wakes a sleeper, and tells of a death.
// docs/wire.md has the layout.
package shm

import (
	"io"
	"sync/atomic"

	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// MaxLinks bounds the memory that a process shares. Further links use their sockets.
var MaxLinks atomic.Int32

func init() { MaxLinks.Store(32) }

// The byte with which a dialler offers memory, and a listener takes it.
const no, yes = 0, 1

// Agree follows the greetings of a tracked ipc link. It returns a stream that refuses
// bodies over limit, or nil if the link is to use its socket.
func Agree(kernel *netconn.Conn, dialled bool, limit int) (wire.Stream, error) {
	if shared, tried, err := share(kernel, dialled, limit); tried {
		return shared, err
	}
	if dialled {
		_, _ = kernel.Write([]byte{no}) // if this fails, so does the read
	}
	_, err := io.ReadFull(kernel, make([]byte, 1))
	if !dialled && err == nil {
		_, err = kernel.Write([]byte{no})
	}
	return nil, err
}
