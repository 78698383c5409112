package endpoint

import (
	"fmt"
	"sync"

	"go.nanomsg.org/mangos/v3"
	"go.nanomsg.org/mangos/v3/transport/inproc"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// inproc is mangos's own. The wrappers here add what our promises need: the
// cause of a failed attempt, Accept, and one peer for a pair.

// pairedAt has the URLs that one of our pair sockets has dialled. mangos's
// inproc has no handshake in which a listener could turn a second one away.
var pairedAt sync.Map

type inprocDialer struct {
	mangos.TranDialer
	e *endpoint
}

func newInprocDialer(e *endpoint, sock mangos.Socket) (mangos.TranDialer, error) {
	d, err := inproc.Transport.NewDialer(e.addr.String(), sock)
	return inprocDialer{d, e}, err
}

func (d inprocDialer) Dial() (mangos.TranPipe, error) {
	e, url := d.e, d.e.addr.String()
	if err := e.owner.Vet(&Peer{Addr: url}); err != nil {
		return nil, e.dialFailed(err)
	}
	release := func() {}
	if e.settings().OnePeer {
		if _, taken := pairedAt.LoadOrStore(url, true); taken {
			return nil, e.dialFailed(errHasPeer)
		}
		release = func() { pairedAt.Delete(url) }
	}
	p, err := d.TranDialer.Dial()
	if err != nil {
		release()
		if err == mangos.ErrBadProto { //nolint:errorlint // mangos never wraps
			err = fmt.Errorf("%w: this %s socket needs %s", err, wire.ProtocolName(e.proto.Self), wire.ProtocolName(e.proto.Peer))
		}
		return nil, e.dialFailed(err)
	}
	return e.enlist(p, release)
}

// enlist makes the socket's Close wait for a pipe that mangos is about to get.
func (e *endpoint) enlist(p mangos.TranPipe, unseat func()) (mangos.TranPipe, error) {
	release, ok := e.owner.Enlist()
	if !ok {
		_ = p.Close()
		unseat()
		return nil, mangos.ErrClosed
	}
	return inprocPipe{p, sync.OnceFunc(func() {
		unseat()
		release()
	})}, nil
}

type inprocPipe struct {
	mangos.TranPipe
	release func()
}

func (p inprocPipe) Close() error {
	defer p.release()
	return p.TranPipe.Close()
}

type inprocListener struct {
	mangos.TranListener
	e *endpoint
}

func newInprocListener(e *endpoint, sock mangos.Socket) (mangos.TranListener, error) {
	l, err := inproc.Transport.NewListener(e.addr.String(), sock)
	return inprocListener{l, e}, err
}

func (l inprocListener) Accept() (mangos.TranPipe, error) {
	for {
		p, err := l.TranListener.Accept()
		if err != nil {
			return nil, err
		}
		if err = l.e.owner.Vet(&Peer{Addr: l.Address()}); err == nil {
			return l.e.enlist(p, func() {})
		}
		l.e.owner.Failed(l.Address(), l.Address(), false, err)
		_ = p.Close()
	}
}
