// Package testkit has what Mangrove's tests share.
package testkit

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
	"github.com/mangrove-sp/mangrove/internal/testkit/pki"
	"github.com/mangrove-sp/mangrove/transport"
)

// Patience bounds every wait, so that a hang is a failure with a line number.
const Patience = 60 * time.Second

// Context ends with the test, or after Patience.
func Context(t testing.TB) context.Context { return Within(t, Patience) }

// Within is a context for a call that is expected to time out.
func Within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// OK fails the test at once on an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Mentions fails the test unless text has each of the words.
func Mentions(t testing.TB, text any, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(fmt.Sprint(text), word) {
			t.Errorf("want %q in:\n%.2000s", word, fmt.Sprint(text))
		}
	}
}

// Eventually waits for a condition that raises no event.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	if await.Poll(Context(t), holds) != nil {
		t.Fatalf("timed out waiting until %s", what)
	}
}

// Go runs f beside the test, which doesn't end until f has, nor pass if f fails.
// It returns a function that waits for f.
func Go(t testing.TB, f func() error) (wait func()) {
	t.Helper()
	done := make(chan error, 1)
	go func() {
		defer close(done) // f may end by t.Fatal
		done <- f()
	}()
	wait = sync.OnceFunc(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(wait)
	return wait
}

// Need returns the path of a program. Without it the test is skipped, or in CI fails.
func Need(t testing.TB, program, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("%s is missing: install %s", program, debianPackage)
	} else if err != nil {
		t.Skipf("%s is missing: install %s to run this test", program, debianPackage)
	}
	return path
}

// NeedLinux skips a test of what only Linux shows.
func NeedLinux(t testing.TB) {
	t.Helper()
	if !netconn.CanMeasureQueue {
		t.Skip("this test needs Linux")
	}
}

// Redis starts a server for one test.
func Redis(t testing.TB, args ...string) *loopback.Server {
	t.Helper()
	Need(t, "redis-server", "redis-server")
	server, err := loopback.StartRedis(t.TempDir(), args...)
	OK(t, err)
	t.Cleanup(server.Stop)
	return server
}

// NATS starts a server with JetStream for one test, and returns it with its folder.
func NATS(t testing.TB, config string) (server *loopback.Server, dir string) {
	t.Helper()
	dir = t.TempDir()
	server, err := loopback.StartNATS(Need(t, "nats-server", "nats-server (go install -C bench tool)"), dir, "", config)
	OK(t, err)
	t.Cleanup(server.Stop)
	return server, dir
}

// Schemes, by what they can show.
var (
	Wired = []string{"tcp", "ipc", "tls+tcp", "ws", "wss"}
	All   = []string{"tcp", "ipc", "tls+tcp", "ws", "wss", "inproc"}
)

// Each runs a test for each scheme, in parallel, with a fresh URL.
func Each(t *testing.T, schemes []string, test func(t *testing.T, url string)) {
	t.Helper()
	t.Parallel()
	for _, scheme := range schemes {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			test(t, URL(t, scheme))
		})
	}
}

// Both is Each for the two kinds of link, given settings from LinkFor.
func Both(t *testing.T, schemes []string, test func(t *testing.T, url string)) {
	t.Helper()
	t.Parallel()
	for _, kind := range []string{"tracked", "plain"} {
		t.Run(kind, func(t *testing.T) { Each(t, schemes, test) })
	}
}

// IsPlain reports whether Both runs this test for plain links.
func IsPlain(t testing.TB) bool { return strings.Contains(t.Name(), "/plain") }

// LinkFor is Link, with the kind of link that the test is for.
func LinkFor(t testing.TB) transport.Link {
	link := Link()
	link.PlainSP = IsPlain(t)
	return link
}

var names atomic.Int64

// URL returns an address that nobody listens on yet.
func URL(t testing.TB, scheme string) string {
	t.Helper()
	switch scheme {
	case "inproc", "mem":
		return fmt.Sprintf("%s://test%d", scheme, names.Add(1))
	case "ipc":
		dir, err := os.MkdirTemp("", "ipc") //nolint:usetesting // TempDir's path can be too long for a socket
		OK(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		return "ipc://" + filepath.Join(dir, "s")
	case "ws", "wss":
		return scheme + "://" + loopback.FreeAddr() + "/feed"
	}
	return scheme + "://" + loopback.FreeAddr()
}

// Authority signs what TLS serves and trusts.
var Authority = sync.OnceValue(pki.New)

// TLS returns a configuration for either side.
var TLS = sync.OnceValue(func() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{Authority().Issue("tester")}, RootCAs: Authority().Pool}
})

// Link returns settings that work on every scheme and log nothing.
func Link() transport.Link {
	return transport.Link{TLS: TLS(), Logger: slog.New(slog.DiscardHandler)}
}

// Certs writes the files of pki.Write, and returns their folder.
func Certs(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	OK(t, pki.Write(dir))
	return dir
}

// A Buffer collects text, and is safe for concurrent use.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// Logger logs to the buffer at the usual level.
func (b *Buffer) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

// Await waits until the buffer has some text.
func (b *Buffer) Await(t testing.TB, text string) {
	t.Helper()
	if await.Poll(Context(t), func() bool { return strings.Contains(b.String(), text) }) != nil {
		t.Fatalf("timed out waiting for %q in:\n%.2000s", text, b)
	}
}
