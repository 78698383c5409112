// Package loopback finds free ports and runs Redis and NATS on them, for tests and
// benchmarks.
package loopback

import (
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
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
