//go:build !portable

package plain

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mangrove-sp/mangrove/internal/stream"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// vanish makes the kernel ignore every packet for c, as a dead host does.
func vanish(c *net.TCPConn) error {
	return must(c.SyscallConn()).Control(func(fd uintptr) {
		drop := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}
		must(0, unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &drop}))
	})
}

func TestAVanishedHost(t *testing.T) {
	vanishAfter = time.Second
	for _, c := range []struct {
		name     string
		vanishes bool
		size     int
		want     string
	}{
		{"an idle link", true, 0, "timed out"},
		{"a busy link", true, 100, "has not answered"},
		{"a live host whose window is closed", false, 4 << 20, io.EOF.Error()},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			ours, theirs := connected(t)
			ours.KeepAlive(time.Second)
			line, patience := OverKernel(stream.New(ours, ours, stream.TCP, 100, nil), true, 64<<10), 3*vanishAfter
			if c.vanishes {
				patience = must(time.Minute, vanish(theirs))
			}
			defer time.AfterFunc(patience, func() { line.Close(nil) }).Stop()
			if run := wire.NewRun(wire.Head + c.size); c.size > 0 {
				run.Add(wire.Prefix{}, make([]byte, c.size))
				go line.Write(run) //nolint:errcheck // the reader learns how it ends
			}
			if err := line.AwaitByte(); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("the link ended with %v, want %q", err, c.want)
			}
			line.Close(nil)
		})
	}
}
