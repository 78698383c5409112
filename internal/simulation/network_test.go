package simulation

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// A network joins hosts by connections in memory. One lock guards all of it.
type network struct {
	mu        sync.Mutex
	listeners map[string]*listener
	latency   time.Duration
	capacity  int           // bytes in flight in each direction
	nextFault func() *fault // for a direction of a new connection; nil for none
}

// A fault strikes when a direction has delivered so many bytes.
type fault struct {
	after  int
	strike func(at *conn) // called with the lock, for the receiving end
}

// A host is an endpoint.Network for one life of a process.
type host struct {
	net   *network
	conns []*conn
	ears  []*listener
	dead  bool
	stop  func() // asks the process to end in good order
	died  func()
}

// kill ends the process. If its machine vanishes too, its peers hear nothing.
func (h *host) kill(vanish bool) {
	h.dead = true
	h.died()
	for _, l := range h.ears {
		l.close()
	}
	for _, c := range h.conns {
		if c.fail(syscall.ECONNRESET); !vanish {
			c.peer.fail(syscall.ECONNRESET)
		}
	}
}

func (h *host) alive() bool {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	return !h.dead
}

func (h *host) Dial(_ context.Context, addr string) (net.Conn, error) {
	n := h.net
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[addr]
	if l == nil || h.dead {
		return nil, syscall.ECONNREFUSED
	}
	ours, theirs := h.newConn(), l.host.newConn()
	ours.peer, theirs.peer = theirs, ours
	l.queue = append(l.queue, theirs)
	l.changed.Broadcast()
	return ours, nil
}

func (h *host) newConn() *conn {
	c := &conn{host: h, fault: h.net.nextFault()}
	c.changed.L, h.conns = &h.net.mu, append(h.conns, c)
	return c
}

func (h *host) Listen(addr string) (net.Listener, error) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	l := &listener{host: h, addr: addr}
	l.changed.L, h.ears, h.net.listeners[addr] = &h.net.mu, append(h.ears, l), l
	return l, nil
}

type listener struct {
	host    *host
	addr    string
	queue   []*conn
	changed sync.Cond
	closed  bool
}

func (l *listener) Accept() (net.Conn, error) {
	l.changed.L.Lock()
	defer l.changed.L.Unlock()
	for len(l.queue) == 0 && !l.closed {
		l.changed.Wait()
	}
	if l.closed {
		return nil, net.ErrClosed
	}
	c := l.queue[0]
	l.queue = l.queue[1:]
	return c, nil
}

func (l *listener) close() {
	if l.closed = true; l.host.net.listeners[l.addr] == l {
		delete(l.host.net.listeners, l.addr)
	}
	for _, c := range l.queue {
		c.peer.fail(syscall.ECONNRESET)
	}
	l.changed.Broadcast()
}

func (l *listener) Close() error {
	l.changed.L.Lock()
	defer l.changed.L.Unlock()
	l.close()
	return nil
}

func (*listener) Addr() net.Addr { return &net.TCPAddr{Port: 1} }

// A conn is one end of a connection, and holds what is on its way to that end.
type conn struct {
	host    *host
	peer    *conn
	changed sync.Cond
	packets []packet
	queued  int
	fault   *fault
	thawAt  time.Time // nothing is delivered before
	err     error
	limits  [2]time.Time // of a read and of a write
}

type packet struct {
	data []byte // nil for the end
	due  time.Time
}

func (c *conn) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.changed.Broadcast()
}

// wait returns after a change, or at the earliest of the times that are to come.
func (c *conn) wait(times ...time.Time) {
	for _, at := range times {
		if d := time.Until(at); d > 0 {
			defer time.AfterFunc(d, func() {
				c.changed.L.Lock()
				defer c.changed.L.Unlock()
				c.changed.Broadcast()
			}).Stop()
		}
	}
	c.changed.Wait()
}

func passed(at time.Time) bool { return !at.IsZero() && time.Until(at) <= 0 }

func (c *conn) Read(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for {
		switch f := c.fault; {
		case c.err != nil:
			return 0, c.err
		case passed(c.limits[0]):
			return 0, os.ErrDeadlineExceeded
		case len(c.packets) == 0:
			c.wait(c.limits[0])
		case !passed(c.packets[0].due) || time.Until(c.thawAt) > 0:
			c.wait(c.limits[0], c.packets[0].due, c.thawAt)
		case c.packets[0].data == nil:
			return 0, io.EOF
		case f != nil && f.after == 0:
			c.fault = nil
			f.strike(c)
		default:
			return c.deliver(p), nil
		}
	}
}

func (c *conn) deliver(p []byte) int {
	if c.fault != nil {
		p = p[:min(len(p), c.fault.after)]
	}
	n := copy(p, c.packets[0].data)
	if c.packets[0].data = c.packets[0].data[n:]; len(c.packets[0].data) == 0 {
		c.packets = c.packets[1:]
	}
	if c.queued -= n; c.fault != nil {
		c.fault.after -= n
	}
	c.peer.changed.Broadcast()
	return n
}

func (c *conn) Write(p []byte) (n int, err error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for n < len(p) {
		switch room := c.host.net.capacity - c.peer.queued; {
		case c.err == io.EOF: //nolint:errorlint // it is never wrapped
			return n, syscall.EPIPE
		case c.err != nil:
			return n, c.err
		case passed(c.limits[1]):
			return n, os.ErrDeadlineExceeded
		case room <= 0 && c.peer.err == net.ErrClosed && time.Until(c.thawAt) <= 0: //nolint:errorlint // likewise
			return n, syscall.EPIPE
		case room <= 0:
			c.wait(c.limits[1], c.thawAt)
		default:
			part := p[n:min(len(p), n+room)]
			c.peer.arrive(append([]byte{}, part...))
			n += len(part)
		}
	}
	return n, nil
}

func (c *conn) arrive(data []byte) {
	c.packets, c.queued = append(c.packets, packet{data, time.Now().Add(c.host.net.latency)}), c.queued+len(data)
	c.changed.Broadcast()
}

func (c *conn) Close() error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	if c.err == nil {
		c.peer.arrive(nil)
	}
	c.fail(net.ErrClosed)
	return nil
}

func (c *conn) limit(which int, at time.Time) error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	c.limits[which] = at
	c.changed.Broadcast()
	return nil
}

func (c *conn) SetReadDeadline(at time.Time) error  { return c.limit(0, at) }
func (c *conn) SetWriteDeadline(at time.Time) error { return c.limit(1, at) }
func (c *conn) SetDeadline(at time.Time) error      { _ = c.limit(0, at); return c.limit(1, at) }
func (*conn) LocalAddr() net.Addr                   { return &net.TCPAddr{} }
func (*conn) RemoteAddr() net.Addr                  { return &net.TCPAddr{} }
