//go:build unix

package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

func regularFile(t *testing.T, text string) *os.File {
	path := filepath.Join(t.TempDir(), "input")
	OK(t, os.WriteFile(path, []byte(text), 0o600))
	file, err := os.Open(path)
	OK(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

// stalled starts a receiver whose stdout is read no further than its first byte
// until finish is called, which returns all of it.
func stalled(t *testing.T, format string, args ...any) (p *Process, finish func() *Buffer) {
	r, w := pipe(t)
	p = startWith(t, nil, w, format, args...)
	OK(t, w.Close())
	var out Buffer
	_, err := io.CopyN(&out, r, 1)
	OK(t, err)
	return p, func() *Buffer {
		_, err := io.Copy(&out, r)
		OK(t, err)
		return &out
	}
}

func TestASecondSignalExitsAtOnce(t *testing.T) {
	t.Parallel()
	url := URL(t, "tcp")
	server := start(t, "pubsubdemo server --url %s --file %s", url, regularFile(t, strings.Repeat("x", 8<<20)).Name())
	server.Err.Await(t, "listening")
	_, err := io.ReadFull(Greet(t, url, mangos.ProtoSub), make([]byte, 1)) // and no more, so a flush would wait
	OK(t, err)
	Eventually(t, "the server has exited", func() bool { return server.Process.Signal(syscall.SIGINT) != nil })
	server.Exits(t, 1)
	matches(t, &server.Err, "^pubsubdemo:", 0) // giving up the wait would have a message
}

func TestASignalThatArrivesTwiceIsOne(t *testing.T) {
	t.Parallel()
	url := URL(t, "tcp")
	server := start(t, "pubsubdemo server --url %s --data %s --count 1000000000", url, strings.Repeat("x", 100_000))
	client, finish := stalled(t, "pubsubdemo client --url %s --until-close", url)
	// They differ, because the kernel merges two of a kind.
	OK(t, errors.Join(server.Process.Signal(syscall.SIGINT), server.Process.Signal(syscall.SIGTERM)))
	finish()
	server.Exits(t, 0)
	client.Exits(t, 0)
}

func TestASenderStoppedInAFileSaysHowFarItGot(t *testing.T) {
	t.Parallel()
	topic := strings.Repeat("t", 1000)
	input := numbered(40_000, topic) // more than the buffers hold
	for program, flags := range map[string]string{"pubsubdemo": "--until-close", "pairdemo": ""} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			url := URL(t, "tcp")
			server := startWith(t, regularFile(t, input), nil, "%s server --url %s", program, url)
			client, finish := stalled(t, "%s client --url %s %s", program, url, flags)
			OK(t, server.Process.Signal(syscall.SIGTERM))
			out := finish()
			server.Exits(t, 1)
			client.Exits(t, 1)
			Mentions(t, &client.Err, "messages may be missing")
			sent, err := strconv.Atoi(matches(t, &server.Err, `stopped after line (\d+) of the input file`, 1)[0][1])
			OK(t, err)
			sameLines(t, out, numbered(sent, topic))
		})
	}
}

func TestASenderStoppedBeforeItHasAPeer(t *testing.T) {
	t.Parallel()
	r, _ := pipe(t)
	for _, c := range []struct {
		line   string
		stdin  io.Reader
		status int
		says   string
	}{
		{"pubsubdemo server", regularFile(t, "t|1\n"), 1, "nothing was sent"},
		{"pairdemo server", regularFile(t, "t|1\n"), 1, "nothing was sent"},
		{"pairdemo server --stream", r, 1, "before the transfer began"},
		{"pubsubdemo server --data x", regularFile(t, "unread\n"), 0, ""},
		{"pubsubdemo server", regularFile(t, ""), 0, ""},
		{"pubsubdemo server", r, 0, ""},
		{"pairdemo server", r, 0, ""},
	} {
		server := startWith(t, c.stdin, nil, "%s --url %s", c.line, URL(t, "tcp"))
		server.Err.Await(t, "listening")
		OK(t, server.Process.Signal(syscall.SIGINT))
		server.Exits(t, c.status)
		Mentions(t, &server.Err, c.says)
	}
}

func TestASignalEndsTheWaitForAFlagsFile(t *testing.T) {
	t.Parallel()
	r, w := pipe(t)
	server := startWith(t, r, nil, "pubsubdemo server --url %s --file -", URL(t, "tcp"))
	Write(t, w, make([]byte, 2<<20)) // more than a pipe holds, so the server is reading
	OK(t, server.Process.Signal(syscall.SIGINT))
	server.Exits(t, 1)
	Mentions(t, &server.Err, "stopped while reading --file")
}

func TestAServerSaysHowMuchOfAFileWasTaken(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		lines   int
		timeout time.Duration // it also bounds the wait for the first client
	}{{100, ample}, {1_000_000, ample}, {1_000_000, 0}} {
		t.Run(fmt.Sprint(c.lines, " ", c.timeout), func(t *testing.T) {
			t.Parallel()
			url, input := URL(t, "tcp"), regularFile(t, numbered(c.lines, "t"))
			client := start(t, "pubsubdemo client --url %s --count 10", url)
			server := startWith(t, input, nil, "pubsubdemo server --url %s --timeout %v", url, c.timeout)
			if client.Exits(t, 0); c.timeout == 0 {
				OK(t, server.Process.Signal(syscall.SIGTERM))
			}
			server.Exits(t, 1)
			if Mentions(t, &server.Err, "only the first 10 messages"); strings.Contains(server.Err.String(), "after line") {
				t.Errorf("it names a line that was not taken:\n%s", &server.Err)
			}
		})
	}
}
