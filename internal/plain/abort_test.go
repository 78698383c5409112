package plain

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/stream"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// connected returns the two ends of a TCP connection.
func connected(t *testing.T) (ours *netconn.Conn, theirs *net.TCPConn) {
	t.Helper()
	ln := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer ln.Close()
	ours = netconn.New(must(new(net.Dialer).DialContext(t.Context(), "tcp", ln.Addr().String())))
	theirs = must(ln.Accept()).(*net.TCPConn)
	t.Cleanup(func() { _ = theirs.Close() })
	return ours, theirs
}

// heldUp is a connection whose writer does something else before and after each write.
type heldUp struct {
	net.Conn
	before, after func()
}

func (c heldUp) Write(p []byte) (int, error) {
	c.before()
	defer c.after()
	return c.Conn.Write(p)
}

func TestAnAbortDrawsNothingIn(t *testing.T) {
	if netconn.CanMeasureQueue {
		t.Skip("here an abort is a reset and no more: use the build tag portable")
	}
	const buffer = 64 << 10
	ours, theirs := connected(t)
	must(0, theirs.SetWriteBuffer(buffer))
	var err error
	flood := heldUp{ours, func() {}, func() {
		must(0, theirs.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
		_, err = theirs.Write(make([]byte, 32*buffer))
	}}
	OverKernel(stream.New(ours, flood, stream.TCP, 100, nil), true, buffer).Abort()
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the peer's write ended with %v, although nobody reads", err)
	}
}

func TestAnAbortShowsOnIPCHoweverLate(t *testing.T) {
	ours, theirs := connected(t)
	late := heldUp{ours, func() { time.Sleep(100 * time.Millisecond) }, func() {}}
	OverKernel(stream.New(ours, late, stream.IPC, 100, nil), true, 0).Abort()
	if got, err := io.ReadAll(theirs); len(got) != 1 || err != nil {
		t.Errorf("the peer has read %q, %v, and not the start of a frame", got, err)
	}
}
