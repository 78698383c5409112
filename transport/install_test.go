package transport_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"
	"go.nanomsg.org/mangos/v3/protocol/bus"
	"go.nanomsg.org/mangos/v3/protocol/pull"
	"go.nanomsg.org/mangos/v3/protocol/push"
	"go.nanomsg.org/mangos/v3/protocol/rep"
	"go.nanomsg.org/mangos/v3/protocol/req"
	"go.nanomsg.org/mangos/v3/protocol/respondent"
	"go.nanomsg.org/mangos/v3/protocol/surveyor"
	mangostran "go.nanomsg.org/mangos/v3/transport"
	"go.nanomsg.org/mangos/v3/transport/ipc"
	"go.nanomsg.org/mangos/v3/transport/tcp"
	"go.nanomsg.org/mangos/v3/transport/ws"
	"go.uber.org/goleak"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/transport"
)

func TestMain(m *testing.M) {
	if mangostran.GetTransport("tcp") != tcp.Transport || mangostran.GetTransport("tls+tcp") != nil {
		panic("importing the package changed mangos's transports")
	}
	transport.Install()
	// A fuzz run leaves a signal handler behind.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

type options = map[string]any

func open(t *testing.T, kind func() (mangos.Socket, error)) mangos.Socket {
	t.Helper()
	sock, err := kind()
	OK(t, err)
	t.Cleanup(func() { _ = sock.Close() })
	_ = sock.SetOption(mangos.OptionRecvDeadline, Patience) // where the protocol receives
	return sock
}

func secure(url string, config *tls.Config) options {
	if strings.HasPrefix(url, "tls") || strings.HasPrefix(url, "wss") {
		return options{mangos.OptionTLSConfig: config}
	}
	return nil
}

func passes(t *testing.T, from, to mangos.Socket) *mangos.Message {
	t.Helper()
	OK(t, from.Send([]byte("hello")))
	m, err := to.RecvMsg()
	if OK(t, err); string(m.Body) != "hello" {
		t.Fatalf("got %q", m.Body)
	}
	return m
}

func TestStockPipelineLosesNothing(t *testing.T) {
	Each(t, Wired, func(t *testing.T, url string) {
		from, to := open(t, push.NewSocket), open(t, pull.NewSocket)
		OK(t, errors.Join(to.ListenOptions(url, secure(url, TLS())), from.DialOptions(url, secure(url, TLS()))))
		Go(t, func() (err error) {
			for n := 0; n < 3000 && err == nil; n++ {
				err = from.Send(Payload(n, MixedSize(n)))
			}
			return err
		})
		for n := range 3000 {
			body, err := to.Recv()
			OK(t, errors.Join(err, Is(body, n, MixedSize(n))))
		}
	})
}

// nngcat has no bus, so nanocat is the peer for that.
func TestStockPatternsAgainstNNG(t *testing.T) {
	for _, c := range []struct {
		ours          func() (mangos.Socket, error)
		theirs        string
		hear, sayBack bool
	}{
		{req.NewSocket, "--rep", false, true}, {rep.NewSocket, "--req", true, true},
		{push.NewSocket, "--pull", false, false}, {pull.NewSocket, "--push", true, false},
		{surveyor.NewSocket, "--respondent", false, true}, {respondent.NewSocket, "--surveyor", true, true},
		{bus.NewSocket, "--bus", true, true},
	} {
		t.Run(c.theirs[2:], func(t *testing.T) {
			program, debian := "nngcat", "nng-utils"
			if c.theirs == "--bus" {
				program, debian = "nanocat", "nanomsg-utils"
			}
			Each(t, []string{"tcp", "ipc", "ws"}, func(t *testing.T, url string) {
				sock, attached := open(t, c.ours), make(chan struct{}, 9)
				sock.SetPipeEventHook(func(e mangos.PipeEvent, _ mangos.Pipe) {
					if e == mangos.PipeEventAttached {
						attached <- struct{}{}
					}
				})
				_ = sock.SetOption(mangos.OptionSurveyTime, Patience) // for the surveyor
				OK(t, sock.Listen(url))
				args := []string{c.theirs, "--connect", url}
				if c.theirs != "--push" {
					args = append(args, "--quoted")
				}
				if c.hear || c.sayBack {
					args = append(args, "--data", "theirs")
				}
				if c.hear {
					args = append(args, "--interval", "1")
				}
				peer := Start(t, exec.CommandContext(t.Context(), Need(t, program, debian), args...))
				select {
				case <-attached:
				case <-Context(t).Done():
					t.Fatalf("no peer: %s", &peer.Err)
				}
				hear := func() {
					if body, err := sock.Recv(); err != nil || string(body) != "theirs" {
						t.Fatalf("got %q, %v; stderr: %s", body, err, &peer.Err)
					}
				}
				if c.hear {
					hear()
				}
				if !c.hear || c.sayBack {
					OK(t, sock.Send([]byte("ours")))
					if c.hear { // after its interval the peer asks anew, and ignores the answer to its last question
						go func() {
							for _, err := sock.Recv(); err == nil; _, err = sock.Recv() {
								_ = sock.Send([]byte("ours")) // it fails once the test has closed the socket
							}
						}()
					}
					peer.Out.Await(t, `"ours"`)
				}
				if !c.hear && c.sayBack {
					hear()
				}
			})
		})
	}
}

func TestStockErrorsAndOptions(t *testing.T) {
	t.Parallel()
	url := URL(t, "tcp")
	to := open(t, pull.NewSocket)
	l, err := to.NewListener(url, options{mangos.OptionMaxRecvSize: 5, mangos.OptionKeepAliveTime: time.Minute, mangos.OptionNoDelay: true})
	OK(t, errors.Join(err, l.Listen()))
	keepAlive, _ := l.GetOption(mangos.OptionKeepAliveTime)
	readBack := func(set string, value any, get string) any {
		OK(t, l.SetOption(set, value))
		value, _ = l.GetOption(get)
		return value
	}
	installed := mangostran.GetTransport("tcp")
	_, wrongScheme := installed.NewDialer("ipc://x", to)
	idle, _ := installed.NewListener(url, to)
	_, notListening := idle.Accept()
	web := URL(t, "ws")
	OK(t, to.Listen(web))
	oldVersion := Connect(t, web)
	Write(t, oldVersion, []byte("GET /feed HTTP/1.1\r\nHost: h\r\nSec-WebSocket-Version: 10\r\n\r\n"))
	response, _ := io.ReadAll(oldVersion)
	Mentions(t, string(response), "HTTP/1.1 400", "Sec-WebSocket-Version: 13")
	for i, c := range []struct{ got, want any }{
		{keepAlive, time.Minute},
		{readBack(mangos.OptionKeepAlive, false, mangos.OptionKeepAliveTime), time.Duration(-1)},
		{readBack(mangos.OptionKeepAliveTime, time.Second, mangos.OptionKeepAlive), true},
		{readBack(mangos.OptionNoDelay, false, mangos.OptionNoDelay), true},
		{wrongScheme, mangos.ErrBadTran},
		{notListening, mangos.ErrClosed},
		{open(t, push.NewSocket).Dial(web + "/elsewhere"), mangos.ErrBadProto},
		{l.SetOption("nonsense", 1), mangos.ErrBadOption},
		{l.SetOption(mangos.OptionKeepAlive, "yes"), mangos.ErrBadValue},
		{open(t, req.NewSocket).Dial(url), mangos.ErrBadProto},
		{to.Listen(URL(t, "tls+tcp")), mangos.ErrTLSNoConfig},
		{to.ListenOptions(URL(t, "wss"), secure("wss", new(tls.Config))), mangos.ErrTLSNoCert},
	} {
		if c.got != c.want {
			t.Errorf("case %d: got %v, want %v", i, c.got, c.want)
		}
	}
	c := Greet(t, url, mangos.ProtoPush)
	Write(t, c, Frame("fits!"), Frame("too long"))
	if body, err := to.Recv(); err != nil || string(body) != "fits!" {
		t.Errorf("got %q, %v", body, err)
	}
	if _, err := io.ReadAll(c); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("a message over the limit left the link open")
	}
}

func TestStockPipeProperties(t *testing.T) {
	t.Parallel()
	NeedLinux(t)
	from, to, url := open(t, push.NewSocket), open(t, pull.NewSocket), URL(t, "ipc")
	OK(t, errors.Join(to.ListenOptions(url, options{ipc.OptionIpcSocketPermissions: uint32(0o640), ipc.OptionIpcSocketOwner: os.Geteuid()}), from.Dial(url)))
	pipe := passes(t, from, to).Pipe
	if _, err := pipe.GetOption("nonsense"); !errors.Is(err, mangos.ErrBadProperty) {
		t.Errorf("an unknown option: %v", err)
	}
	pid, _ := pipe.GetOption(mangos.OptionPeerPID)
	if info, err := os.Stat(strings.TrimPrefix(url, "ipc://")); err != nil || info.Mode().Perm() != 0o640 || pid != os.Getpid() {
		t.Errorf("file %v, %v; peer %v", info, err, pid)
	}

	from, url = open(t, push.NewSocket), URL(t, "tls+tcp")
	mutual := TLS().Clone()
	mutual.ClientAuth, mutual.ClientCAs = tls.RequireAndVerifyClientCert, Authority().Pool
	OK(t, errors.Join(to.ListenOptions(url, secure(url, mutual)), from.DialOptions(url, secure(url, TLS()))))
	state, err := passes(t, from, to).Pipe.GetOption(mangos.OptionTLSConnState)
	if OK(t, err); state.(tls.ConnectionState).PeerCertificates[0].Subject.CommonName != "tester" {
		t.Errorf("TLS state: %+v", state)
	}
}

func TestStockWebSocketSharesItsPort(t *testing.T) {
	t.Parallel()
	from, to, url := open(t, push.NewSocket), open(t, pull.NewSocket), URL(t, "ws")
	l, err := to.NewListener(url, nil)
	OK(t, err)
	OK(t, l.Listen())
	mux, err := l.GetOption(ws.OptionWebSocketMux) // a program may ask this late
	OK(t, err)
	mux.(*http.ServeMux).HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a page") })
	OK(t, from.Dial(url))
	passes(t, from, to)
	c := Connect(t, url)
	Write(t, c, []byte("GET /page HTTP/1.0\r\n\r\n"))
	page, _ := io.ReadAll(c)
	Mentions(t, string(page), "a page")

	l, err = to.NewListener("ws://127.0.0.1:1/unused", nil)
	OK(t, err)
	handler, err := l.GetOption(ws.OptionWebSocketHandler)
	OK(t, errors.Join(err, l.Listen()))
	server := httptest.NewServer(handler.(http.Handler))
	defer server.Close()
	from = open(t, push.NewSocket)
	OK(t, from.Dial("ws"+strings.TrimPrefix(server.URL, "http")+"/anywhere"))
	passes(t, from, to)
}
