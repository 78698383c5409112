package endpoint

import (
	"container/list"
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/stream"
	"github.com/mangrove-sp/mangrove/internal/track"
)

// A listener shakes hands with many peers at once, so that a silent one
// delays nobody. It is safe for concurrent use.
type listener struct {
	*endpoint
	*door[mangos.TranPipe]
	work   sync.WaitGroup
	budget *stream.Budget
	toMux  *door[net.Conn] // the accepting goroutine's

	mu         sync.Mutex // guards all below
	url        string
	peers      map[sitter]int // and their connections
	pending    list.List      // of context.CancelCauseFunc, one a handshake, oldest first
	lastInLine chan struct{}  // the newest plain seat's passed
	mux        *http.ServeMux // set once a stock program has asked for it
	listening  bool
	embedded   bool // a stock program serves this listener from its own HTTP server
}

func newListener(e *endpoint) *listener {
	return &listener{
		endpoint: e, peers: map[sitter]int{}, door: newDoor[mangos.TranPipe](e.owner.Context()),
		url: e.addr.String(), budget: stream.NewBudget(e.settings().StallTimeout),
	}
}

func (l *listener) Listen() error {
	s := l.settings()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return mangos.ErrClosed
	}
	if l.embedded {
		return nil
	}
	ln, err := l.bind(s)
	if err != nil {
		return err
	}
	l.listening = true
	l.work.Go(func() { l.acceptLoop(ln) })
	l.work.Go(func() {
		<-l.ctx.Done()
		_ = ln.Close()
	})
	return nil
}

func (l *listener) bind(s Settings) (net.Listener, error) {
	a := l.addr
	switch {
	case s.Network != nil:
		return s.Network.Listen(a.HostPort())
	case a.Network == "unix":
		return netconn.ListenIPC(l.ctx, a.Path, s.IPC)
	case a.TLS && s.TLS == nil:
		return nil, mangos.ErrTLSNoConfig
	case a.TLS && len(s.TLS.Certificates) == 0 && s.TLS.GetCertificate == nil && s.TLS.GetConfigForClient == nil:
		return nil, mangos.ErrTLSNoCert
	case a.Source != "":
		return nil, errors.New("only a dialler has a source address")
	}
	a.Host = hostOfInterface(a.Host, a.Network)
	ln, err := netconn.ListenTCP(l.ctx, a.Network, a.HostPort(), s.buffer())
	if err != nil {
		return nil, err
	}
	_, a.Port, _ = net.SplitHostPort(ln.Addr().String())
	l.url = a.String()
	return ln, nil
}

var errCrowded = errors.New("the handshake had to make way for newer ones")

func (l *listener) acceptLoop(ln net.Listener) {
	const shortest, longest = time.Millisecond, 200 * time.Millisecond
	pause := shortest
	for {
		raw, err := ln.Accept()
		if err == nil {
			pause = shortest
			l.route(raw)
			continue
		}
		if l.ctx.Err() != nil {
			return
		}
		// Most likely descriptors have run out. A peer that is still shaking
		// hands has one to give; otherwise only time helps.
		l.owner.Failed(l.Address(), l.Address(), false, err)
		l.mu.Lock()
		if l.evictOldest() {
			pause = shortest
		}
		l.mu.Unlock()
		if await.Pause(l.ctx, pause) != nil {
			return
		}
		pause = min(2*pause, longest)
	}
}

func (l *listener) evictOldest() bool {
	oldest := l.pending.Front()
	if oldest != nil {
		l.pending.Remove(oldest).(context.CancelCauseFunc)(errCrowded)
	}
	return oldest != nil
}

// welcome starts the handshake with a new connection.
func (l *listener) welcome(raw net.Conn) {
	const fewestPending = 128
	s := l.settings()
	release, ok := l.owner.Enlist()
	if !ok {
		_ = raw.Close()
		return
	}
	ctx, evict := context.WithCancelCause(l.ctx)
	l.mu.Lock()
	if l.pending.Len() >= max(s.MaxPeers, fewestPending) {
		l.evictOldest()
	}
	place := l.pending.PushBack(evict)
	seat := &seat{l: l, limit: s.MaxPeers}
	if s.OnePeer {
		seat.limit = 1
	}
	seat.plenty = len(l.peers)+l.pending.Len() < seat.limit && l.stock
	l.mu.Unlock()

	go func() {
		addr := l.peerAddr(raw) // while it is open
		ctx, cancel := context.WithTimeout(ctx, s.HandshakeTimeout)
		c, err := l.shake(ctx, raw, s, seat)
		cancel()
		evict(nil)
		l.mu.Lock()
		l.pending.Remove(place)
		l.mu.Unlock()
		leave := func() {
			seat.leave()
			release()
		}
		if err != nil {
			seat.inTurn(func() {}) // first, since the program may take its time over the failure
			if l.ctx.Err() == nil && !errors.Is(err, errDeclined) && !errors.Is(err, track.ErrBye) {
				l.owner.Failed(l.Address(), addr, false, err)
			}
			leave()
			return
		}
		seat.inTurn(func() { l.offer(newPipe(c, l.stock, leave)) })
	}()
}

func (l *listener) Accept() (mangos.TranPipe, error) {
	l.mu.Lock()
	open := l.listening || l.embedded
	l.mu.Unlock()
	if !open {
		return nil, mangos.ErrClosed
	}
	return l.door.Accept()
}

func (l *listener) Address() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.url
}

func (l *listener) Close() error {
	l.mu.Lock()
	l.cancel() // under the lock, so that Listen starts nothing after the wait has begun
	l.mu.Unlock()
	l.work.Wait()
	return nil
}
