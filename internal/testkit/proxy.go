package testkit

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/internal/address"
)

// A Proxy relays TCP to a listener, with the faults of real ones. It is safe
// for concurrent use.
type Proxy struct {
	URL string

	mu     sync.Mutex
	relays []*relay
}

type relay struct {
	ends   [2]*net.TCPConn
	frozen context.Context
	freeze context.CancelFunc
}

// NewProxy relays to url. It splits and stalls its first connections, as many as
// cuts, and resets each of them at a seeded place.
func NewProxy(t testing.TB, url string, cuts int) *Proxy {
	t.Helper()
	target, err := address.Parse(url)
	OK(t, err)
	ln, err := new(net.ListenConfig).Listen(Context(t), "tcp", "127.0.0.1:0")
	OK(t, err)
	p := &Proxy{URL: strings.Replace(url, target.HostPort(), ln.Addr().String(), 1)}
	var accepting, running sync.WaitGroup
	t.Cleanup(func() {
		_ = ln.Close()
		accepting.Wait()
		p.HangUp()
		running.Wait()
	})
	accepting.Go(func() {
		for n := 0; ; n++ {
			in, err := ln.Accept()
			if err != nil {
				return
			}
			out, err := new(net.Dialer).DialContext(t.Context(), "tcp", target.HostPort())
			if err != nil {
				_ = in.Close()
				continue
			}
			r := &relay{ends: [2]*net.TCPConn{in.(*net.TCPConn), out.(*net.TCPConn)}}
			r.frozen, r.freeze = context.WithCancel(context.Background())
			p.mu.Lock()
			p.relays = append(p.relays, r)
			p.mu.Unlock()
			for side := range 2 {
				running.Go(func() { r.pass(side, uint64(2*n+side), n < cuts) })
			}
		}
	})
	return p
}

// Relayed counts the connections that have reached the listener.
func (p *Proxy) Relayed() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.relays)
}

func (r *relay) pass(side int, seed uint64, cut bool) {
	random := rand.New(rand.NewPCG(seed, 7))
	left := 5000 + random.IntN(1<<random.IntN(21))
	if seed%8 < 2 {
		left = random.IntN(500) // inside the handshake, perhaps
	}
	var err error
	for buf := make([]byte, 64<<10); err == nil && (!cut || left > 0); {
		size := len(buf)
		if cut {
			size = 1 + random.IntN(1<<random.IntN(17))
		}
		if size, err = r.ends[side].Read(buf[:size]); r.frozen.Err() != nil {
			return
		} else if err == nil {
			_, err = r.ends[1-side].Write(buf[:size])
		}
		if left -= size; cut && random.IntN(100) == 0 {
			time.Sleep(2 * time.Millisecond) // the stall
		}
	}
	if err == io.EOF { //nolint:errorlint // Read never wraps it
		_ = r.ends[1-side].CloseWrite()
		return
	}
	for _, c := range r.ends {
		_, _ = c.SetLinger(0), c.Close()
	}
}

// HangUp closes the present connections, as a proxy does with idle ones.
func (p *Proxy) HangUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.relays {
		_, _ = r.ends[0].Close(), r.ends[1].Close()
	}
	p.relays = nil
}

// Freeze leaves the present connections open, and passes nothing more on them.
func (p *Proxy) Freeze() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.relays {
		r.freeze()
	}
}
