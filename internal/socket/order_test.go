package socket_test

import (
	"net"
	"sync"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/endpoint"
	"github.com/mangrove-sp/mangrove/internal/socket"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

// lateNetwork holds up the goroutine that has greeted its first connection.
type lateNetwork struct {
	endpoint.Network
	net.Listener
	first sync.Once
}

func (n *lateNetwork) Listen(addr string) (_ net.Listener, err error) {
	n.Listener, err = net.Listen("tcp", addr) //nolint:noctx // it has no name to look up
	return n, err
}

func (n *lateNetwork) Accept() (net.Conn, error) {
	c, err := n.Listener.Accept()
	n.first.Do(func() { c = lateConn{c} })
	return c, err
}

type lateConn struct{ net.Conn }

func (c lateConn) Write(p []byte) (int, error) {
	defer time.Sleep(200 * time.Millisecond)
	return c.Conn.Write(p)
}

func TestPlainLinksJoinInTheOrderOfTheirGreetings(t *testing.T) {
	joined := make(chan string, 2)
	s, err := socket.New(socket.Config{Link: Link(), Protocol: socket.Pull, Network: new(lateNetwork), OnLane: func(l *socket.Lane, linked bool) {
		if linked {
			joined <- l.Peer.Addr
		}
	}})
	OK(t, err)
	defer s.Shutdown(Within(t, 0)) //nolint:errcheck // it has sent nothing
	url := URL(t, "tcp")
	OK(t, s.Open(Context(t), url, socket.Listen))
	for _, c := range []net.Conn{Greet(t, url, mangos.ProtoPush), Greet(t, url, mangos.ProtoPush)} {
		if got := <-joined; got != c.LocalAddr().String() {
			t.Errorf("%s has joined in the place of %s", got, c.LocalAddr())
		}
	}
}
