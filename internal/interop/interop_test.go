package interop

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"
	stockpair "go.nanomsg.org/mangos/v3/protocol/pair"
	"go.nanomsg.org/mangos/v3/protocol/pair1"
	"go.nanomsg.org/mangos/v3/protocol/pub"
	"go.nanomsg.org/mangos/v3/protocol/pull"
	"go.nanomsg.org/mangos/v3/protocol/push"
	"go.nanomsg.org/mangos/v3/protocol/rep"
	"go.nanomsg.org/mangos/v3/protocol/req"
	"go.nanomsg.org/mangos/v3/protocol/sub"
	_ "go.nanomsg.org/mangos/v3/transport/all"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/pki"
	"github.com/mangrove-sp/mangrove/pair"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A scene is one cell of the table.
type scene struct {
	role   string // ours: a protocol, such as "pub" or "pair0"
	listen bool   // we do
	url    string
	certs  string
	tls    *tls.Config
}

const ourText, theirText = "news|from us", "news|from them"

func (s scene) secure() bool {
	return strings.HasPrefix(s.url, "tls") || strings.HasPrefix(s.url, "wss")
}

var allRoles = []string{"pub", "sub", "pair0", "pair1", "push", "pull", "req", "rep"}

// Each peer keeps sending theirText if its role can, and prints what it gets.
var peers = []struct {
	name           string
	roles, schemes []string
	start          func(*testing.T, scene) *Buffer
}{
	{"mangos", allRoles, All, startMangos},
	{"nngcat", allRoles, Wired, startNNG},
	{"nanocat", []string{"pub", "sub", "pair0", "push", "pull", "req", "rep"}, []string{"tcp", "ipc", "ws"}, startNanomsg},
}

func TestInterop(t *testing.T) {
	certs := Certs(t)
	config, err := pki.Load(certs)
	OK(t, err)
	for _, peer := range peers {
		for _, role := range peer.roles {
			var cells sync.WaitGroup // they mostly wait, so more run at once than Parallel allows
			for _, scheme := range peer.schemes {
				for _, side := range []string{"listening", "dialling"} {
					cells.Go(func() {
						t.Run(strings.Join([]string{peer.name, role, scheme, side}, "/"), func(t *testing.T) {
							s := scene{role, side == "listening", URL(t, scheme), certs, config}
							if peer.name == "nanocat" && !s.listen {
								s.url = strings.TrimSuffix(s.url, "/feed") // it can't bind a path
							}
							send, recv := ours(t, s)
							exchange(t, send, recv, peer.start(t, s))
						})
					})
				}
			}
			cells.Wait()
		}
	}
}

func exchange(t *testing.T, send func(context.Context) error, recv func(context.Context) (string, error), printed *Buffer) {
	if recv != nil {
		if got, err := recv(Context(t)); err != nil || got != theirText {
			t.Fatalf("got %q, %v; the peer printed %q", got, err, printed)
		}
	}
	if send != nil {
		OK(t, send(Context(t)))
		printed.Await(t, `"`+ourText+`"`)
		if strings.Contains(printed.String(), "other") {
			t.Errorf("the peer's filter let through: %s", printed)
		}
	}
}

func ours(t *testing.T, s scene) (send func(context.Context) error, recv func(context.Context) (string, error)) {
	link := Link()
	link.TLS = s.tls
	switch s.role {
	case "push", "pull", "req", "rep":
		return ourTasks(t, s, link)
	case "pub":
		p, err := pubsub.Config{Link: link, Reverse: !s.listen}.NewPublisher(Context(t), s.url)
		OK(t, err)
		t.Cleanup(func() { _ = p.Close() })
		return func(ctx context.Context) error {
			return errors.Join(p.WaitSubscribers(ctx, 1), p.PublishTopics(ctx, []string{"other", "news"}, []byte("from us")))
		}, nil
	case "sub":
		sub, err := pubsub.Config{Link: link, Reverse: s.listen}.NewSubscriber(Context(t), s.url, "news")
		OK(t, err)
		t.Cleanup(func() { _ = sub.Close() })
		return nil, func(ctx context.Context) (string, error) {
			m, err := sub.Recv(ctx)
			return m.Topic + "|" + string(m.Payload), err
		}
	}
	cfg := pair.Config{Link: link, Pair1: s.role == "pair1"}
	open := cfg.Dial
	if s.listen {
		open = cfg.Listen
	}
	sock, err := open(Context(t), s.url)
	OK(t, err)
	t.Cleanup(func() { _ = sock.Close() })
	return func(ctx context.Context) error { return sock.Send(ctx, []byte(ourText)) },
		func(ctx context.Context) (string, error) {
			body, err := sock.Recv(ctx)
			return string(body), err
		}
}

func stock(t *testing.T, s scene) mangos.Socket {
	sock, err := map[string]func() (mangos.Socket, error){
		"pub": sub.NewSocket, "sub": pub.NewSocket, "pair0": stockpair.NewSocket, "pair1": pair1.NewSocket,
		"push": pull.NewSocket, "pull": push.NewSocket, "req": rep.NewSocket, "rep": req.NewSocket,
	}[s.role]()
	OK(t, err)
	t.Cleanup(func() { _ = sock.Close() })
	_ = sock.SetOption(mangos.OptionSubscribe, "news") // where it is a SUB
	options := map[string]any{}
	if s.secure() {
		options[mangos.OptionTLSConfig] = s.tls
	}
	if s.listen {
		OK(t, sock.DialOptions(s.url, options))
	} else {
		OK(t, sock.ListenOptions(s.url, options))
	}
	return sock
}

// repeat paces a stock sender, which has no way to wait for its peer.
func repeat(t *testing.T, sock mangos.Socket, bodies ...string) {
	go func() {
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			for _, body := range bodies {
				_ = sock.Send([]byte(body)) // a SUB can't
			}
		}
	}()
}

func startMangos(t *testing.T, s scene) *Buffer {
	sock, printed := stock(t, s), new(Buffer)
	if s.role == "rep" {
		OK(t, sock.Send([]byte(theirText)))
	} else if s.role != "req" {
		repeat(t, sock, theirText)
	}
	go func() {
		for body, err := sock.Recv(); err == nil; body, err = sock.Recv() {
			if fmt.Fprintf(printed, "%q\n", body); s.role == "req" {
				_ = sock.Send([]byte(theirText)) // the caller misses it
			}
		}
	}()
	return printed
}

func cat(t *testing.T, s scene, program string, args ...string) *Buffer {
	args = append(args, map[bool]string{true: "--connect", false: "--bind"}[s.listen], s.url)
	switch s.role {
	case "pub":
		args = append(args, "--subscribe", "news")
	case "push":
	case "req":
		args = append(args, "--data", theirText)
	case "sub", "pull":
		args = append(args, "--data", theirText, "--interval", "1")
	default: // its send waits for a peer, and nngcat exits if that takes longer than the interval
		args = append(args, "--data", theirText, "--interval", "600")
	}
	if s.role != "sub" && s.role != "pull" {
		args = append(args, "--quoted")
	}
	cmd, printed := exec.CommandContext(t.Context(), program, args...), new(Buffer)
	cmd.Stdout, cmd.Stderr = printed, printed
	Start(t, cmd)
	return printed
}

var opposite = map[string]string{
	"pub": "sub", "sub": "pub", "pair0": "pair0", "pair1": "pair1", "push": "pull", "pull": "push", "req": "rep", "rep": "req",
}

func startNNG(t *testing.T, s scene) *Buffer {
	args := []string{"--" + opposite[s.role]}
	if s.secure() && s.listen {
		args = append(args, "--cacert", filepath.Join(s.certs, "ca.pem"))
		s.url = strings.Replace(s.url, "127.0.0.1", "localhost", 1) // mbed TLS matches only names
		s.url = strings.Replace(s.url, "://", "4://", 1)
	} else if s.secure() {
		args = append(args, "--cert", filepath.Join(s.certs, "both.pem"), "--insecure")
	}
	return cat(t, s, Need(t, "nngcat", "nng-utils"), args...)
}

func startNanomsg(t *testing.T, s scene) *Buffer {
	return cat(t, s, Need(t, "nanocat", "nanomsg-utils"), "--"+strings.TrimSuffix(opposite[s.role], "0"))
}

func TestRawWithBinaryPrefixes(t *testing.T) {
	const prefix, rest = "\x00*|\xff", "\x01|\x02"
	raw := pubsub.Config{Link: Link(), Raw: true}
	p, err := raw.NewPublisher(Context(t), URL(t, "tcp"))
	OK(t, err)
	defer p.Close()
	theirSub := stock(t, scene{role: "pub", listen: true, url: p.Addr()})
	OK(t, errors.Join(theirSub.SetOption(mangos.OptionSubscribe, prefix), theirSub.SetOption(mangos.OptionRecvDeadline, Patience), p.WaitSubscribers(Context(t), 1)))
	OK(t, p.PublishTopics(Context(t), []string{"\x00*", prefix}, []byte(rest)))
	if body, err := theirSub.Recv(); err != nil || string(body) != prefix+rest {
		t.Errorf("they got %q, %v", body, err)
	}

	url := URL(t, "tcp")
	repeat(t, stock(t, scene{role: "sub", url: url}), "\x00*"+rest, prefix+rest)
	s, err := raw.NewSubscriber(Context(t), url, prefix)
	OK(t, err)
	defer s.Close()
	for range 3 {
		if m, err := s.Recv(Context(t)); err != nil || m.Topic != "" || !slices.Equal(m.Payload, []byte(prefix+rest)) {
			t.Fatalf("we got %+v, %v", m, err)
		}
	}
}

// Stock WebSocket clients send a large message as many fragments.
func TestFragmentedWebSocketMessages(t *testing.T) {
	s := scene{role: "pair0", listen: true, url: URL(t, "ws")}
	sock, err := pair.Listen(Context(t), s.url)
	OK(t, err)
	defer sock.Close()
	theirs := stock(t, s)
	for n, size := range []int{8, 5000, 900_000, 8, 300_000} {
		OK(t, theirs.Send(Payload(n, size)))
		body, err := sock.Recv(Context(t))
		OK(t, errors.Join(err, Is(body, n, size), sock.Send(Context(t), body)))
		body, err = theirs.Recv()
		OK(t, errors.Join(err, Is(body, n, size)))
	}
}

func TestNNGTakesALargeWebSocketMessage(t *testing.T) {
	url, payload := strings.TrimSuffix(URL(t, "ws"), "/feed"), Payload(1, 3<<20) // nng then asks for an empty target
	p, err := pubsub.Config{Link: Link(), Raw: true}.NewPublisher(Context(t), url)
	OK(t, err)
	defer p.Close()
	theirs := Start(t, exec.CommandContext(t.Context(), Need(t, "nngcat", "nng-utils"), "--sub", "--connect", url, "--raw", "--count", "1", "--recv-maxsz", "0"))
	OK(t, errors.Join(p.WaitSubscribers(Context(t), 1), p.Publish(Context(t), "", payload)))
	theirs.Exits(t, 0)
	OK(t, Is([]byte(theirs.Out.String()), 1, len(payload)))
}

func TestNanomsgIsNotPinged(t *testing.T) {
	cfg := pubsub.Config{Link: Link()}
	cfg.StallTimeout = 10 * time.Millisecond
	p, err := cfg.NewPublisher(Context(t), URL(t, "ws"))
	OK(t, err)
	defer p.Close()
	theirs := Start(t, exec.CommandContext(t.Context(), Need(t, "nanocat", "nanomsg-utils"), "--sub", "--connect", p.Addr(), "--quoted"))
	OK(t, p.WaitSubscribers(Context(t), 1))
	time.Sleep(10 * cfg.StallTimeout) // the span in which pings would come
	OK(t, p.Publish(Context(t), "t", []byte("only")))
	if theirs.Out.Await(t, "only"); theirs.Out.String() != "\"t|only\"\n" {
		t.Errorf("it printed %q", &theirs.Out)
	}
}
