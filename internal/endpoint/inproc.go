package endpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"go.nanomsg.org/mangos/v3"
	"go.nanomsg.org/mangos/v3/transport/inproc"

	"github.com/mangrove-sp/mangrove/internal/conduit"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// inproc is mangos's own. The wrappers here add what our promises need: the
// cause of a failed attempt, Accept, and one peer for a pair. Two sockets that
// both track meet on a conduit instead.

// pairedAt has the URLs that one of our pair sockets has dialled. mangos's
// inproc has no handshake in which a listener could turn a second one away.
var pairedAt sync.Map

// listeningAt has our listeners, by URL.
var listeningAt sync.Map

// opening keeps a dialler from reaching a listener before it is in listeningAt.
var opening sync.RWMutex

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
	if e.owner.Context().Err() != nil { // mangos may not have been closed yet, and the listener would count a peer
		return nil, mangos.ErrClosed
	}
	if l := d.tracking(); l != nil {
		return d.meet(l)
	}
	if err := e.owner.Vet(&Peer{Addr: url}); err != nil {
		return nil, e.dialFailed(err)
	}
	opening.RLock()
	if l := d.tracking(); l != nil {
		opening.RUnlock()
		return d.meet(l)
	}
	defer opening.RUnlock()
	if l := d.listener(); l != nil && l.ctx.Err() != nil { // mangos would still make a link, only to end it
		return nil, e.dialFailed(mangos.ErrConnRefused)
	}
	release := func() {}
	if e.settings().OnePeer {
		if _, taken := pairedAt.LoadOrStore(url, true); taken {
			return nil, e.dialFailed(ErrHasPeer)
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

// listener returns the listener, if it is one of ours.
func (d inprocDialer) listener() *inprocListener {
	found, _ := listeningAt.Load(d.e.addr.String())
	l, _ := found.(*inprocListener)
	return l
}

// tracking returns the listener, if the link with it is to be tracked.
func (d inprocDialer) tracking() *inprocListener {
	if l := d.listener(); l != nil && l.e.settings().Track && d.e.settings().Track && l.e.proto.Self == d.e.proto.Peer {
		return l
	}
	return nil
}

func (d inprocDialer) meet(l *inprocListener) (mangos.TranPipe, error) {
	ours, theirs := conduit.New(math.MaxInt, math.MaxInt)
	go func() {
		if p, err := l.e.introduceInproc(theirs, func(track.Hello) error { return nil }); err == nil {
			l.offer(p)
		} else if l.ctx.Err() == nil && !errors.Is(err, track.ErrBye) {
			l.e.owner.Failed(l.Address(), l.Address(), false, err)
		}
	}()
	p, err := d.e.introduceInproc(ours, nil)
	if errors.Is(err, io.EOF) {
		err = errTurnedAway
	}
	if err != nil {
		return nil, d.e.dialFailed(err)
	}
	return p, nil
}

func (e *endpoint) introduceInproc(end *conduit.End, seat func(track.Hello) error) (mangos.TranPipe, error) {
	release, ok := e.owner.Enlist()
	if !ok {
		end.Close(nil)
		return nil, mangos.ErrClosed
	}
	a := &Arrival{Stream: end, Peer: &Peer{Addr: e.addr.String()}, Limit: e.settings().MaxSize}
	p := newPipe(a, false, release)
	stop := context.AfterFunc(e.owner.Context(), end.Interrupt)
	if err := e.introduce(a, seat); !stop() || err != nil {
		e.withdraw(a)
		_ = p.Close()
		return nil, cmp.Or(err, error(mangos.ErrClosed))
	}
	return p, nil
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
	*door[mangos.TranPipe]
	e *endpoint
}

func newInprocListener(e *endpoint, sock mangos.Socket) (mangos.TranListener, error) {
	l, err := inproc.Transport.NewListener(e.addr.String(), sock)
	return &inprocListener{l, newDoor[mangos.TranPipe](e.owner.Context()), e}, err
}

func (l *inprocListener) Listen() error {
	opening.Lock()
	defer opening.Unlock()
	if err := l.TranListener.Listen(); err != nil {
		return err
	}
	listeningAt.Store(l.Address(), l)
	go func() {
		for p, err := l.TranListener.Accept(); err == nil; p, err = l.TranListener.Accept() {
			go l.admit(p) // a dialler holds opening until it is accepted, so the program must not hold this loop up
		}
	}()
	return nil
}

func (l *inprocListener) admit(p mangos.TranPipe) {
	if err := l.e.owner.Vet(&Peer{Addr: l.Address()}); err != nil {
		l.e.owner.Failed(l.Address(), l.Address(), false, err)
		_ = p.Close()
	} else if p, err = l.e.enlist(p, func() {}); err == nil {
		l.offer(p)
	}
}

func (l *inprocListener) Accept() (mangos.TranPipe, error) { return l.door.Accept() }

func (l *inprocListener) Close() error {
	defer listeningAt.CompareAndDelete(l.Address(), l)
	l.cancel()
	return l.TranListener.Close()
}
