package interop

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"
	stockpair "go.nanomsg.org/mangos/v3/protocol/pair"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pair"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func dropIn(t *testing.T, kind func() (mangos.Socket, error)) mangos.Socket {
	t.Helper()
	sock, err := kind()
	OK(t, errors.Join(err, sock.SetOption(mangos.OptionRecvDeadline, Patience)))
	t.Cleanup(func() { _ = sock.Close() })
	return sock
}

func TestDropInsDeliverABurstAndClose(t *testing.T) {
	Each(t, All, func(t *testing.T, url string) {
		options := map[string]any{}
		if (scene{url: url}).secure() {
			options[mangos.OptionTLSConfig] = TLS()
		}
		quiet := pubsub.Config{Logger: Link().Logger}
		quietPair := pair.Config{Link: quiet.Link}
		for _, kinds := range [][2]func() (mangos.Socket, error){{quiet.NewPubSocket, quiet.NewSubSocket}, {quietPair.NewSocket, quietPair.NewSocket}} {
			from, to := dropIn(t, kinds[0]), dropIn(t, kinds[1])
			_ = to.SetOption(mangos.OptionSubscribe, []byte{0}) // where it is a SUB
			OK(t, errors.Join(to.ListenOptions(url, options), from.DialOptions(url, options)))
			sent := Go(t, func() (err error) {
				for n := 0; n < 30_000 && err == nil; n++ {
					err = from.Send(Payload(n, 100))
				}
				return errors.Join(err, from.Close())
			})
			for n := range 30_000 {
				m, err := to.RecvMsg()
				if OK(t, errors.Join(err, Is(m.Body, n, 100))); m.Pipe.Address() != url {
					t.Fatalf("the pipe's address is %s", m.Pipe.Address())
				}
			}
			sent()
			OK(t, to.Close())
		}
	})
}

func TestDropInsFeelLikeStockOnes(t *testing.T) {
	t.Parallel()
	p, s, lonely := dropIn(t, pubsub.NewPubSocket), dropIn(t, pubsub.NewSubSocket), dropIn(t, pair.NewSocket)
	pair1 := dropIn(t, pair.Config{Pair1: true}.NewSocket)
	if kind := reflect.TypeOf(p).Kind(); kind != reflect.Pointer {
		t.Errorf("a drop-in is a %v", kind)
	}
	l, err := s.NewListener("tcp://127.0.0.1:0", nil)
	OK(t, errors.Join(err, l.Listen()))
	d, err := p.NewDialer(l.Address(), nil)
	OK(t, errors.Join(err, d.Dial(), s.SetOption(mangos.OptionSubscribe, "ab"), s.SetOption(mangos.OptionReadQLen, 7)))
	OK(t, errors.Join(p.Send([]byte("a|no")), p.Send([]byte("abc|yes"))))
	if body, err := s.Recv(); err != nil || string(body) != "abc|yes" || !strings.HasPrefix(d.Address(), "tcp://") {
		t.Errorf("got %q, %v through %s", body, err, d.Address())
	}

	OK(t, errors.Join(s.SetOption(mangos.OptionRecvDeadline, time.Millisecond), lonely.SetOption(mangos.OptionSendDeadline, 50*time.Millisecond)))
	_, recvTimeout := s.Recv()
	_, wrongWay := p.Recv()
	var sendTimeout error
	for sendTimeout == nil {
		sendTimeout = lonely.Send(make([]byte, 100_000))
	}
	for i, c := range []struct{ got, want error }{
		{recvTimeout, mangos.ErrRecvTimeout},
		{sendTimeout, mangos.ErrSendTimeout},
		{wrongWay, mangos.ErrProtoOp},
		{s.Send(nil), mangos.ErrProtoOp},
		{s.SetOption(mangos.OptionUnsubscribe, "never"), mangos.ErrBadValue},
		{s.SetOption(mangos.OptionUnsubscribe, []byte("ab")), nil},
		{p.SetOption(mangos.OptionSubscribe, ""), mangos.ErrBadOption},
		{p.SetOption(mangos.OptionWriteQLen, -1), mangos.ErrBadValue},
		{lonely.SetOption(mangos.OptionTTL, 3), mangos.ErrBadOption},
		{pair1.SetOption(mangos.OptionTTL, 3), nil},
		{pair1.SetOption(mangos.OptionTTL, 256), mangos.ErrBadValue},
		{p.Dial("nonsense://x"), mangos.ErrBadTran},
		{p.Close(), nil},
		{p.Close(), mangos.ErrClosed},
		{p.Send(nil), mangos.ErrClosed},
	} {
		if c.got != c.want { //nolint:errorlint // mangos programs compare like this
			t.Errorf("case %d: got %v, want %v", i, c.got, c.want)
		}
	}
	// A peer takes the backlog, so that Close need not wait for one.
	url := URL(t, "inproc")
	OK(t, errors.Join(lonely.Listen(url), dropIn(t, pair.Config{Link: Link()}.NewSocket).Dial(url)))
	defer lonely.Close()
}

func TestAStandbyTakesOverFromABusyDropIn(t *testing.T) {
	Each(t, []string{"tcp", "ipc", "ws", "inproc"}, func(t *testing.T, url string) {
		quiet := pair.Config{Logger: Link().Logger}
		listener := dropIn(t, quiet.NewSocket)
		OK(t, listener.Listen(url))
		passes := func(from, to mangos.Socket, text string) {
			t.Helper()
			OK(t, from.Send([]byte(text)))
			if body, err := to.Recv(); err != nil || string(body) != text {
				t.Fatalf("got %q, %v; want %q", body, err, text)
			}
		}
		active := dropIn(t, quiet.NewSocket)
		OK(t, active.Dial(url))
		passes(active, listener, "first")
		for _, kind := range []func() (mangos.Socket, error){stockpair.NewSocket, quiet.NewSocket, quiet.NewSocket} {
			standby := dropIn(t, kind)
			OK(t, standby.Dial(url))
			passes(listener, active, "still the same")
			OK(t, active.Close())
			passes(standby, listener, "taking over")
			passes(listener, standby, "welcome")
			active = standby
		}
	})
}
