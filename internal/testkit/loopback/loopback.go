// Package loopback finds free ports and runs Redis on them, for tests and
// benchmarks.
package loopback

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Ports lie below those that the kernel gives to outgoing connections. Each
// process takes a block of them, and shows that by holding its first as UDP.
const firstPort, blockSize, blocks = 10_000, 2000, 11

var (
	handedOut atomic.Int64
	marker    *net.UDPConn
)

// The block is tried once, well ahead of its use: a child process that is being
// started keeps a trial listener open for a moment.
var freeAddrs = sync.OnceValue(func() (free []string) {
	first := 0
	for marker == nil {
		first = firstPort + blockSize*rand.IntN(blocks)
		marker, _ = net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: first})
	}
	for port := first; port < first+blockSize; port++ {
		if ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}); err == nil {
			free = append(free, ln.Addr().String())
			_ = ln.Close()
		}
	}
	return free
})

// FreeAddr returns a host:port that is free, and that no other test will pick.
func FreeAddr() string {
	free := freeAddrs()
	return free[int(handedOut.Add(1))%len(free)]
}

// Redis is a redis-server that stores nothing.
type Redis struct {
	Addr  string
	args  []string
	ready string // in the log
	cmd   *exec.Cmd
}

// StartRedis starts a server in dir, with further arguments of the caller's.
func StartRedis(dir string, args ...string) (*Redis, error) {
	r := &Redis{Addr: FreeAddr(), ready: "Ready to accept connections"}
	host, port, _ := net.SplitHostPort(r.Addr)
	r.args = append([]string{"--bind", host, "--port", port, "--dir", dir, "--save", ""}, args...)
	return r, r.Start()
}

// StartSentinel starts a lone Sentinel in dir, which watches master under a name
// and holds it for dead after so long without an answer.
func StartSentinel(dir, name string, master *Redis, downAfter time.Duration) (*Redis, error) {
	file := filepath.Join(dir, "sentinel.conf")
	r := &Redis{Addr: FreeAddr(), args: []string{file, "--sentinel"}, ready: "+monitor"}
	host, port, _ := net.SplitHostPort(r.Addr)
	config := fmt.Sprintf("bind %s\nport %s\ndir %q\nsentinel monitor %[4]s %[5]s 1\nsentinel down-after-milliseconds %[4]s %[6]d\n",
		host, port, dir, name, strings.Replace(master.Addr, ":", " ", 1), downAfter.Milliseconds())
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return nil, err
	}
	return r, r.Start()
}

// Signal sends the server a signal, such as one that freezes it.
func (r *Redis) Signal(sig os.Signal) error { return r.cmd.Process.Signal(sig) }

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
		if last = log.Text(); strings.Contains(last, r.ready) {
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
