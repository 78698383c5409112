package pubsub_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/transport"
)

// A webPeer is a WebSocket client without SP's rules.
type webPeer struct {
	net.Conn
	in     *bufio.Reader
	status int
}

// upgrade asks the listener at url for target, with further header lines.
func upgrade(t *testing.T, url, target, host string, headers ...string) webPeer {
	t.Helper()
	c := Connect(t, url)
	if strings.HasPrefix(url, "wss") {
		c = tls.Client(c, &tls.Config{ServerName: strings.Split(host, ":")[0], InsecureSkipVerify: true})
	}
	Write(t, c, fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n"+
		"Sec-WebSocket-Protocol: pub.sp.nanomsg.org, sub.sp.nanomsg.org\r\n%s\r\n", target, host, strings.Join(append(headers, ""), "\r\n")))
	in := bufio.NewReader(c)
	response, err := http.ReadResponse(in, nil)
	OK(t, err)
	OK(t, response.Body.Close())
	return webPeer{c, in, response.StatusCode}
}

func (p webPeer) send(t *testing.T, f ws.Frame) {
	t.Helper()
	OK(t, ws.WriteFrame(p, ws.MaskFrame(f)))
}

func (p webPeer) next(t *testing.T) ws.Frame {
	t.Helper()
	header, err := ws.ReadHeader(p.in)
	OK(t, err)
	payload, err := io.ReadAll(io.LimitReader(p.in, header.Length))
	OK(t, err)
	return ws.Frame{Header: header, Payload: payload}
}

func TestWebOrigins(t *testing.T) {
	Each(t, []string{"ws", "wss"}, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.Origins = []string{"https://listed.example"}
		publisher(t, cfg, url)
		port := ":" + strings.Split(strings.TrimSuffix(url, "/feed"), ":")[2]
		for origin, admitted := range map[string]bool{
			"http://127.0.0.1" + port: true, "http://localhost" + port: true, "https://listed.example": true,
			"http://rebound.example" + port: false, "http://127.0.0.1:1": false, "http://listed.example": false, "null": false,
		} {
			_, host, _ := strings.Cut(origin, "://") // as a browser would ask, wherever the name leads
			if status := upgrade(t, url, "/feed", host, "Origin: "+origin).status; (status == http.StatusSwitchingProtocols) != admitted {
				t.Errorf("origin %s: status %d", origin, status)
			}
		}
	})
}

func TestACertificateNamesAnOrigin(t *testing.T) {
	t.Parallel()
	web := httptest.NewTLSServer(nil) // for its certificate, which names example.com
	web.Close()
	cfg := config(t)
	cfg.TLS = &tls.Config{Certificates: web.TLS.Certificates}
	url := publisher(t, cfg, URL(t, "wss")).Addr()
	host := "example.com:" + strings.Split(strings.TrimSuffix(url, "/feed"), ":")[2]
	if status := upgrade(t, url, "/feed", host, "Origin: https://"+host).status; status != http.StatusSwitchingProtocols {
		t.Errorf("status %d", status)
	}
}

func TestWebPaths(t *testing.T) {
	t.Parallel()
	for served, asked := range map[string][]string{"/café": {"/caf%C3%A9", "/caf%c3%a9?x"}, "/a%20b/": {"/a%20b/c"}, "?token=x": {"", "/", "?y"}} {
		pub := publisher(t, config(t), "ws://127.0.0.1:0"+served)
		OK(t, subscriber(t, config(t), pub.Addr()).WaitPublishers(Context(t), 1))
		for _, target := range asked {
			if status := upgrade(t, pub.Addr(), target, "h").status; status != http.StatusSwitchingProtocols {
				t.Errorf("%q at %s: status %d", target, pub.Addr(), status)
			}
		}
	}
}

func TestAQueryIsSentAndNeverShown(t *testing.T) {
	t.Parallel()
	const query = "?user=a@b&password=secret"
	var shown Buffer
	cfg := config(t)
	cfg.Logger = slog.New(slog.NewTextHandler(&shown, &slog.HandlerOptions{Level: slog.LevelDebug}))
	cfg.OnEvent = func(e pubsub.Event) { fmt.Fprintln(&shown, e) }
	var asked Buffer
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(&asked, r.RequestURI)
		http.Error(w, "cannot get "+r.RequestURI, http.StatusNotFound)
	}))
	defer web.Close()

	pub, sub := linked(t, cfg, URL(t, "ws")+query)
	OK(t, errors.Join(sub.Dial(Context(t), pub.Addr()+query), sub.Dial(Context(t), "ws"+web.URL[len("http"):]+query)))
	Eventually(t, "the second URL has reached the publisher", func() bool { return sub.Stats().Endpoints[1].State == transport.Standby })
	asked.Await(t, "/"+query)
	shown.Await(t, "404")
	_, timeout := sub.Recv(Within(t, time.Millisecond))
	fmt.Fprintln(&shown, timeout, sub.Dial(Context(t), pub.Addr()+query), pub.Listen(Context(t), pub.Addr()+query), sub.Addrs(), pub.Addrs(), sub.Stats(), pub.Stats())
	if Mentions(t, &shown, "already", "in use"); strings.Contains(shown.String(), "secret") {
		t.Errorf("the secret is in:\n%s", &shown)
	}
}

func TestOnlyBrowsersArePinged(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.StallTimeout, cfg.Origins = 20*time.Millisecond, []string{"*"}
	pub := publisher(t, cfg, URL(t, "ws"))
	program, browser := upgrade(t, pub.Addr(), "/feed", "h"), upgrade(t, pub.Addr(), "/feed", "h", "Origin: http://page")
	for range 3 {
		if f := browser.next(t); f.Header.OpCode != ws.OpPing {
			t.Fatalf("the browser got %+v", f)
		}
		browser.send(t, ws.NewPongFrame(nil))
	}
	OK(t, pub.WaitSubscribers(Context(t), 2))
	if publish(t, pub, "t", "first"); string(program.next(t).Payload) != "t|first" {
		t.Error("the program got a frame before its first message")
	}
}

func TestTheLatestPingIsAnswered(t *testing.T) {
	t.Parallel()
	peer := upgrade(t, publisher(t, config(t), URL(t, "ws")).Addr(), "/feed", "h")
	var pings []byte
	for n := range 100 {
		pings = append(pings, ws.MustCompileFrame(ws.MaskFrame(ws.NewPingFrame([]byte{byte(n)})))...)
	}
	Write(t, peer, pings)
	for peer.next(t).Payload[0] != 99 {
		continue
	}
}

func TestCloseCodesNameTheFault(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.Reverse, cfg.MaxSize = true, 10
	sub := subscriber(t, cfg, URL(t, "ws"))
	for i, fault := range []ws.Frame{ws.NewBinaryFrame(make([]byte, 11)), ws.NewFrame(ws.OpContinuation, true, nil), ws.NewCloseFrame([]byte{1})} {
		want := []ws.StatusCode{ws.StatusMessageTooBig, ws.StatusProtocolError, ws.StatusProtocolError}[i]
		peer := upgrade(t, sub.Addr(), "/feed", "h")
		peer.send(t, fault)
		if code, _ := ws.ParseCloseFrameData(peer.next(t).Payload); code != want {
			t.Errorf("got the code %d, want %d", code, want)
		}
		is(t, nextError(t, sub), pubsub.ErrGap)
	}
}
