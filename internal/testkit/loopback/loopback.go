// Package loopback finds free ports and runs Redis on them, for tests and
// benchmarks.
package loopback

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
)

// Ports lie below those that the kernel gives to outgoing connections. Each
// process takes a block of them, and shows that by holding its first as UDP.
const firstPort, blockSize, blocks = 10_000, 2000, 11

var (
	handedOut atomic.Int64
	claim     = sync.OnceValue(func() net.PacketConn {
		for {
			addr := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: firstPort + blockSize*rand.IntN(blocks)}
			if marker, err := net.ListenUDP("udp", addr); err == nil {
				return marker
			}
		}
	})
)

// FreeAddr returns a host:port that is free, and that no other test will pick.
func FreeAddr() string {
	for {
		addr := fmt.Sprint("127.0.0.1:", claim().LocalAddr().(*net.UDPAddr).Port+int(handedOut.Add(1)%blockSize))
		if ln, err := net.Listen("tcp", addr); err == nil { //nolint:noctx // it doesn't wait
			_ = ln.Close()
			return addr
		}
	}
}

// Redis is a redis-server that stores nothing.
type Redis struct {
	Addr string
	args []string
	cmd  *exec.Cmd
}

// StartRedis starts a server in dir, with further arguments of the caller's.
func StartRedis(dir string, args ...string) (*Redis, error) {
	r := &Redis{Addr: FreeAddr()}
	host, port, _ := net.SplitHostPort(r.Addr)
	r.args = append([]string{"--bind", host, "--port", port, "--dir", dir, "--save", ""}, args...)
	return r, r.Start()
}

// URL is the server's redis:// address.
func (r *Redis) URL() string { return "redis://" + r.Addr }

// Start starts a stopped server again, and waits until it accepts connections.
func (r *Redis) Start() error {
	r.cmd = exec.Command("redis-server", r.args...) //nolint:noctx // Stop ends it
	out, err := r.cmd.StdoutPipe()
	if err == nil {
		err = r.cmd.Start()
	}
	if err != nil {
		return err
	}
	var last string
	for log := bufio.NewScanner(out); log.Scan(); {
		if last = log.Text(); strings.Contains(last, "Ready to accept connections") {
			go func() { _, _ = io.Copy(io.Discard, out) }()
			return nil
		}
	}
	return fmt.Errorf("redis-server: %w, after %q", r.cmd.Wait(), last)
}

// Stop kills the server.
func (r *Redis) Stop() {
	_ = r.cmd.Process.Kill()
	_ = r.cmd.Wait()
}
