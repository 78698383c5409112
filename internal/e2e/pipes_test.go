//go:build unix

package e2e

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/procstat"
)

type slowWriter struct{ io.Writer }

func (w slowWriter) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * 50 * time.Nanosecond)
	return w.Writer.Write(p)
}

func TestAMillionLinesReachThreeClients(t *testing.T) {
	t.Parallel()
	const count = 1_000_000
	input := numbered(count, "a", "ab", "b", "c")
	for _, serverFirst := range []bool{true, false} {
		url := URL(t, "tcp")
		var server *Process
		serve := func() {
			server = startWith(t, strings.NewReader(input), nil, "pubsubdemo server --url %s --wait-subscribers 3", url)
			server.Err.Await(t, "listening on "+url)
		}
		if serverFirst {
			serve()
		}
		var all Buffer
		slow := startWith(t, nil, slowWriter{&all}, "pubsubdemo client --url %s --until-close", url)
		prefix := start(t, "pubsubdemo client --url %s --until-close --topic a*", url)
		exact := start(t, "pubsubdemo client --url %s --until-close --topic a --topic c", url)
		if !serverFirst {
			exact.Err.Await(t, "refused")
			serve()
		}
		for _, p := range []*Process{server, slow, prefix, exact} {
			p.Exits(t, 0)
		}
		sameLines(t, &all, input)
		sameLines(t, &prefix.Out, numbered(count, "a", "ab", "", ""))
		sameLines(t, &exact.Out, numbered(count, "a", "", "", "c"))
	}
}

func TestEachLineArrivesAsItIsWritten(t *testing.T) {
	Each(t, Wired, func(t *testing.T, url string) {
		r, log := pipe(t)
		server := startWith(t, r, nil, "pubsubdemo server --url %s", url)
		client := start(t, "pubsubdemo client --url %s --until-close", url)
		for _, line := range []string{"1\n", "t|two\n", "t|three\n"} {
			Write(t, log, []byte(line))
			client.Out.Await(t, line)
		}
		OK(t, server.Process.Signal(syscall.SIGTERM))
		server.Exits(t, 0)
		client.Exits(t, 0)
	})
}

func TestDiallingServerHoldsItsInputWhileTheCollectorIsAway(t *testing.T) {
	t.Parallel()
	url := URL(t, "tcp")
	r, log := pipe(t)
	server := startWith(t, r, nil, "pubsubdemo server --url %s --dial --verbose", url)
	for round := 1; round <= 3; round++ {
		lines := numbered(1000, fmt.Sprint("round", round))
		Write(t, log, []byte(lines))
		collector := start(t, "pubsubdemo client --url %s --listen --count 1000", url)
		collector.Exits(t, 0)
		sameLines(t, &collector.Out, lines)
		// It may have dialled the collector once more while that was ending.
		Eventually(t, "the server has noticed", func() bool { return strings.Count(server.Err.String(), "disconnected") >= round })
	}
	server.Err.Await(t, "waiting for 1 subscriber")

	Write(t, log, []byte("t|held\n"))
	OK(t, log.Close())
	collector := start(t, "pubsubdemo client --url %s --listen --until-close", url)
	server.Exits(t, 0)
	collector.Exits(t, 0)
	sameLines(t, &collector.Out, "t|held\n")
}

func TestAMillionMessagesCrossTwoRelays(t *testing.T) {
	t.Parallel()
	a, b, c, input := URL(t, "tcp"), URL(t, "ipc"), URL(t, "tcp"), numbered(1_000_000, "x", "y")
	server := startWith(t, strings.NewReader(input), nil, "pubsubdemo server --url %s", a)
	relays := []*Process{
		start(t, "pubsubdemo forward --from %s --to %s --to-dial", a, b),
		start(t, "pubsubdemo forward --from %s --from-listen --to %s", b, c),
	}
	client := start(t, "pubsubdemo client --url %s --count 1000000", c)
	client.Exits(t, 0)
	server.Exits(t, 0)
	sameLines(t, &client.Out, input)
	for _, relay := range relays {
		OK(t, relay.Process.Signal(syscall.SIGINT))
		relay.Exits(t, 0)
	}
}

func TestARelayPassesOnAGap(t *testing.T) {
	t.Parallel()
	from, to := URL(t, "tcp"), URL(t, "ipc")
	r, log := pipe(t)
	server := startWith(t, r, nil, "pubsubdemo server --url %s", from)
	relay := start(t, "pubsubdemo forward --from %s --to %s", from, to)
	client := start(t, "pubsubdemo client --url %s --count 2", to)
	Write(t, log, []byte("t|before\n"))
	client.Out.Await(t, "before")
	server.Kill()
	client.Err.Await(t, "messages may be missing")
	start(t, "pubsubdemo server --url %s --topic t --data after", from).Exits(t, 0)
	client.Exits(t, 1)
	sameLines(t, &client.Out, "t|before\nt|after\n")
	OK(t, relay.Process.Signal(syscall.SIGINT))
	relay.Exits(t, 1)
}

func TestForwardBridgesRedisBothWays(t *testing.T) {
	t.Parallel()
	redis, from, to, input := Redis(t).URL(), URL(t, "tcp"), URL(t, "tcp"), numbered(20_000, "x", "y")
	start(t, "pubsubdemo forward --from %s --to %s", redis, to)
	client := start(t, "pubsubdemo client --url %s --count 20001", to)
	start(t, "pubsubdemo server --url %s --topic first --data direct", redis).Exits(t, 0) // it waits for the relay
	start(t, "pubsubdemo forward --from %s --to %s", from, redis)
	startWith(t, strings.NewReader(input), nil, "pubsubdemo server --url %s", from).Exits(t, 0)
	client.Exits(t, 0)
	sameLines(t, &client.Out, "first|direct\n"+input)
}

func TestRetainedValuesReachALateClient(t *testing.T) {
	t.Parallel()
	url := URL(t, "tcp")
	r, feed := pipe(t)
	startWith(t, r, nil, "pubsubdemo server --url %s --retain --drop", url)
	Write(t, feed, []byte("a|1\nb|1\na|2\nend|\n"))
	start(t, "pubsubdemo client --url %s --topic end --count 1", url).Exits(t, 0)
	late := start(t, "pubsubdemo client --url %s --count 2", url)
	late.Exits(t, 0)
	sameLines(t, &late.Out, "b|1\na|2\n")
}

// abandoned returns a client whose reader has left after a line.
func abandoned(t *testing.T, flags string) *Process {
	url := URL(t, "tcp")
	start(t, "pubsubdemo server --url %s --data x --count 1000000000", url)
	r, w := pipe(t)
	client := startWith(t, nil, w, "pubsubdemo client --url %s --quiet %s", url, flags)
	_, err := bufio.NewReader(r).ReadString('\n')
	OK(t, err)
	OK(t, r.Close())
	return client
}

func TestClientLeavesQuietlyWhenItsReaderDoes(t *testing.T) {
	t.Parallel()
	client := abandoned(t, "")
	if client.Exits(t, 0); client.Err.String() != "" {
		t.Errorf("stderr: %s", &client.Err)
	}
}

func TestANamedClientFailsWhenItsReaderLeaves(t *testing.T) {
	t.Parallel()
	client := abandoned(t, "--name billing")
	client.Exits(t, 1)
	Mentions(t, &client.Err, "left unread counts as taken", "billing")
}

func TestTopWithoutATerminal(t *testing.T) {
	t.Parallel()
	url := URL(t, "tcp")
	var input strings.Builder
	input.WriteString("\x1b[2Jevil|\x1b]0;title\a\nbusy|first\nbusy|last\n")
	for n := range 300_000 {
		fmt.Fprintf(&input, "%0150d|x\n", n)
	}
	top := start(t, "pubsubdemo top --url %s", url)
	startWith(t, strings.NewReader(input.String()), nil, "pubsubdemo server --url %s", url).Exits(t, 0)
	top.Out.Await(t, "messages=300003 ")
	Mentions(t, &top.Out, `messages=2 bytes=9 latest="last"`, `\x1b[2Jevil`, "(all other topics)")
	if peak := procstat.PeakMemory(top.Process.Pid); peak > 48<<20 || strings.Contains(top.Out.String(), "\x1b") {
		t.Errorf("top took %d MiB, or printed an escape", peak>>20)
	}
	OK(t, top.Process.Signal(syscall.SIGINT))
	top.Exits(t, 0)
}

func noise(seed byte, size int64) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{seed}), size)
}

// hook calls f when a reader gets this far.
type hook func()

func (f hook) Read([]byte) (int, error) { f(); return 0, io.EOF }

func TestStreamBothWays(t *testing.T) {
	t.Parallel()
	const size = 100 << 20 // more than a process may hold
	url := URL(t, "tcp")
	got := [2]interface {
		io.Writer
		Sum([]byte) []byte
	}{sha256.New(), sha256.New()}
	var nodes [2]*Process
	started := make(chan struct{})
	for i, role := range []string{"server", "client"} {
		input := io.MultiReader(noise(byte(i), size), hook(func() {
			<-started
			if peak := procstat.PeakMemory(nodes[i].Process.Pid); peak > size {
				t.Errorf("the %s took %d MiB", role, peak>>20)
			}
		}))
		nodes[i] = startWith(t, input, got[1-i], "pairdemo %s --stream --url %s", role, url)
	}
	close(started)
	for i, node := range nodes {
		want := sha256.New()
		_, _ = io.Copy(want, noise(byte(i), size))
		node.Exits(t, 0)
		if nodes[1-i].Exits(t, 0); string(got[i].Sum(nil)) != string(want.Sum(nil)) {
			t.Errorf("direction %d was damaged", i)
		}
	}
}

func TestAStreamCutShortFails(t *testing.T) {
	Each(t, []string{"tcp", "ipc", "wss"}, func(t *testing.T, url string) {
		for victim := range 2 {
			r, w := pipe(t)
			nodes := []*Process{startWith(t, r, nil, "pairdemo server --stream --url %s", url), start(t, "pairdemo client --stream --url %s", url)}
			Write(t, w, []byte("the first half"))
			nodes[1].Out.Await(t, "half")
			nodes[victim].Kill()
			nodes[1-victim].Exits(t, 1)
		}
	})
}

func TestPairWhosePeerLeavesEarlyFails(t *testing.T) {
	Each(t, []string{"tcp", "ipc"}, func(t *testing.T, url string) {
		server := start(t, "pairdemo server --url %s --count 1", url)
		startWith(t, strings.NewReader(numbered(3_000_000, "t")), nil, "pairdemo client --url %s", url).Exits(t, 1)
		server.Exits(t, 0)
	})
}
