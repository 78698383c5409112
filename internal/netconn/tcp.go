package netconn

import (
	"context"
	"errors"
	"net"
	"syscall"
)

// DialTCP connects from local, unless that is nil. A buffer size other than 0 is
// set first, because the window's scale is agreed while connecting.
func DialTCP(ctx context.Context, network, addr string, local net.Addr, buffer int) (net.Conn, error) {
	d := net.Dialer{LocalAddr: local, Control: prepare(buffer, true)}
	c, err := d.DialContext(ctx, network, addr)
	if err == nil && c.LocalAddr().String() == c.RemoteAddr().String() {
		// With nobody listening, the kernel may pick the very port that is dialled.
		New(c).ResetOnClose(true)
		return nil, errors.Join(&net.OpError{Op: "dial", Net: network, Addr: c.RemoteAddr(), Err: syscall.ECONNREFUSED}, c.Close())
	}
	return c, err
}

// ListenTCP listens. Its connections inherit a buffer size other than 0.
func ListenTCP(ctx context.Context, network, addr string, buffer int) (net.Listener, error) {
	return (&net.ListenConfig{Control: prepare(buffer, false)}).Listen(ctx, network, addr)
}

// prepare tunes a socket before it connects or listens. A link works without it.
func prepare(buffer int, dialling bool) func(_, _ string, c syscall.RawConn) error {
	return func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			if buffer > 0 {
				setOption(fd, syscall.SO_SNDBUF, buffer)
				setOption(fd, syscall.SO_RCVBUF, buffer)
			}
			if dialling && sharesPorts {
				// Or else a dialler that has picked a listener's port keeps that from
				// binding, and for a minute afterwards.
				setOption(fd, syscall.SO_REUSEADDR, 1)
			}
		})
	}
}
