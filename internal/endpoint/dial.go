package endpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/track"
)

// A dialer makes one attempt for each call. mangos does the repeating, and
// never makes two calls at once.
type dialer struct {
	*endpoint
	// declined says that the listener has declined tracking, so that the offer
	// isn't made again until a link has been, or the listener has gone.
	declined bool
}

func (d *dialer) Dial() (mangos.TranPipe, error) {
	release, ok := d.owner.Enlist()
	if !ok {
		return nil, mangos.ErrClosed
	}
	a, err := d.connect()
	if errors.Is(err, errDeclined) {
		d.declined = true
		a, err = d.connect()
	}
	if err != nil {
		defer release()
		return nil, d.dialFailed(err)
	}
	d.declined = false
	return newPipe(a, d.stock, release), nil
}

func (d *dialer) connect() (*Arrival, error) {
	s := d.settings()
	s.Track = s.Track && !d.declined
	ctx, cancel := context.WithTimeout(d.owner.Context(), s.HandshakeTimeout)
	defer cancel()
	var raw net.Conn
	var err error
	switch {
	case s.Network != nil:
		raw, err = s.Network.Dial(ctx, d.addr.HostPort())
	case d.addr.Network == "unix":
		raw, err = netconn.DialIPC(ctx, d.addr.Path)
	default:
		raw, err = d.dialTCP(ctx, s)
	}
	if err != nil {
		d.declined = false
		return nil, err
	}
	return d.shake(ctx, raw, s, nil)
}

func (d *dialer) dialTCP(ctx context.Context, s Settings) (_ net.Conn, err error) {
	var local net.Addr
	if source := d.addr.Source; source != "" && source != "*" {
		local, err = net.ResolveTCPAddr(d.addr.Network, net.JoinHostPort(hostOfInterface(source, d.addr.Network), "0"))
		if err != nil {
			return nil, fmt.Errorf("source address: %w", err)
		}
	}
	return netconn.DialTCP(ctx, d.addr.Network, net.JoinHostPort(cmp.Or(s.IP, d.addr.Host), d.addr.Port), local, s.buffer())
}

// A standby goes on dialling a peer that has a link with us, or a pair with another. mangos dials no more if a Dial
// that waits has failed, but does after a pipe has ended, so it is given one.
type standby struct {
	mangos.TranDialer
	e     *endpoint
	tried bool
}

func (s *standby) Dial() (mangos.TranPipe, error) {
	p, err := s.TranDialer.Dial()
	first := !s.tried
	if s.tried = true; first && (errors.Is(err, track.ErrTwin) || errors.Is(err, ErrHasPeer) && s.e.settings().Standby) {
		if release, ok := s.e.owner.Enlist(); ok {
			return newPipe(new(Arrival), false, release), nil
		}
	}
	return p, err
}

// dialFailed reports an attempt and returns the error for mangos, which
// compares errors with == and stops dialling at ErrClosed.
func (e *endpoint) dialFailed(err error) error {
	if e.owner.Context().Err() != nil {
		return mangos.ErrClosed
	}
	e.owner.Failed(e.addr.String(), e.addr.String(), true, err)
	for _, sentinel := range []error{mangos.ErrBadProto, mangos.ErrBadHeader, mangos.ErrConnRefused} {
		if errors.Is(err, sentinel) {
			return sentinel
		}
	}
	return err
}

// hostOfInterface turns an interface name, which nanomsg allows for a local
// address, into one of its IP addresses. Anything else is returned as it is.
func hostOfInterface(host, network string) string {
	if host == "" || net.ParseIP(host) != nil {
		return host
	}
	nic, err := net.InterfaceByName(host)
	if err != nil {
		return host
	}
	addrs, _ := nic.Addrs() // without addresses, the name fails to resolve
	for _, a := range addrs {
		if ip, ok := a.(*net.IPNet); ok && (ip.IP.To4() == nil) == (network == "tcp6") {
			return ip.IP.String()
		}
	}
	return host
}
