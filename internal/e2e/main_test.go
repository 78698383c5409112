//go:build unix

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/mangrove-sp/mangrove/internal/await"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
	"github.com/mangrove-sp/mangrove/internal/testkit/pki"

	// These imports make the test cache notice changes in what the programs use.
	_ "github.com/mangrove-sp/mangrove/internal/command"
	_ "github.com/mangrove-sp/mangrove/internal/spawn"
	_ "github.com/mangrove-sp/mangrove/pair"
	_ "github.com/mangrove-sp/mangrove/pipeline"
	_ "github.com/mangrove-sp/mangrove/pubsub/nats"
	_ "github.com/mangrove-sp/mangrove/pubsub/redis"
	_ "github.com/mangrove-sp/mangrove/reqrep"
)

const root = "../.."

// ample is for a timeout that must run out in a test, but only after a healthy process
// has done its part, which a busy machine may hold up.
const ample = 4 * time.Second

// bin has the built programs, and the files of pki.Write.
var bin string

func TestMain(m *testing.M) {
	if role := roles[os.Getenv("ROLE")]; role != nil {
		log.Fatal(role(os.Args[1:]))
	}
	var err error
	if bin, err = os.MkdirTemp("", "e2e"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(bin)
	build := exec.CommandContext(context.Background(), "go", "build", "-C", root, "-ldflags=-s -w", "-o", bin, "./cmd/...", "./examples/...")
	if out, err := build.CombinedOutput(); err != nil {
		log.Panicf("%v: %s", err, out)
	}
	if err := pki.Write(bin); err != nil {
		log.Panic(err)
	}
	Overlap(16)
	m.Run()
}

// command splits a command line at spaces, and adds certificates where a URL needs them.
func command(t *testing.T, format string, args ...any) *exec.Cmd {
	line := fmt.Sprintf(format, args...)
	if strings.Contains(line, "tls+tcp:") || strings.Contains(line, "wss:") {
		line += fmt.Sprintf(" --cert %[1]s/both.pem --cacert %[1]s/ca.pem", bin)
	}
	words := strings.Fields(line)
	sources, _ := filepath.Glob(filepath.Join(root, "*", words[0], "*"))
	for _, source := range sources {
		_, _ = os.Stat(source) // so that the test cache depends on it
	}
	if !filepath.IsAbs(words[0]) {
		words[0] = filepath.Join(bin, words[0])
	}
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir = bin
	return cmd
}

func start(t *testing.T, format string, args ...any) *Process {
	t.Helper()
	return Start(t, command(t, format, args...))
}

func startWith(t *testing.T, stdin io.Reader, stdout io.Writer, format string, args ...any) *Process {
	t.Helper()
	cmd := command(t, format, args...)
	cmd.Stdin, cmd.Stdout = stdin, stdout
	return Start(t, cmd)
}

// pipe returns a real pipe, which a process uses without a copying goroutine.
func pipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	OK(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

// numbered returns lines topic|n, with the topics taken in turn, and leaves out
// those whose topic is empty.
func numbered(count int, topics ...string) string {
	var text []byte
	for n := range count {
		if topic := topics[n%len(topics)]; topic != "" {
			text = append(strconv.AppendInt(append(append(text, topic...), '|'), int64(n), 10), '\n')
		}
	}
	return string(text)
}

func sameLines(t *testing.T, got fmt.Stringer, want string) {
	t.Helper()
	lines, n := bufio.NewScanner(strings.NewReader(got.String())), 0
	for line := range strings.Lines(want) {
		if n++; !lines.Scan() || string(lines.Bytes()) != line[:len(line)-1] {
			t.Fatalf("line %d is %q, want %q", n, lines.Text(), line)
		}
	}
	if lines.Scan() {
		t.Fatalf("after the last line: %q", lines.Text())
	}
}

func matches(t *testing.T, text fmt.Stringer, pattern string, want int) [][]string {
	t.Helper()
	found := regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text.String(), -1)
	if len(found) != want {
		t.Fatalf("%d matches of %s, want %d, in:\n%s", len(found), pattern, want, text)
	}
	return found
}

func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+":"+env.Getenv("PATH"))
			env.Setenv("ADDR", loopback.FreeAddr())
			env.Setenv("URL", "tcp://"+env.Getenv("ADDR"))
			env.Setenv("CERTS", bin)
			env.Setenv("AMPLE", ample.String())
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// listens waits until a program in the background does, on ADDR.
			"listens": func(ts *testscript.TestScript, _ bool, _ []string) {
				ts.Check(await.Poll(Context(t), func() bool {
					c, err := new(net.Dialer).DialContext(t.Context(), "tcp", ts.Getenv("ADDR"))
					return err == nil && c.Close() == nil
				}))
			},
			// exits STATUS PROGRAM ARG...
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if err := ts.Exec(args[1], args[2:]...); fmt.Sprint(err) != "exit status "+args[0] {
					ts.Fatalf("got %v, want exit status %s", err, args[0])
				}
			},
		},
	})
}
