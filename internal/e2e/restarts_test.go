//go:build unix

package e2e

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// padding makes lines long enough that the buffers can't hold a whole test's input.
var padding = strings.Repeat("-", 40)

// A service is a process that is started again whenever it has been stopped.
type service struct {
	start func() *Process
	*Process
}

func newService(start func() *Process) *service { return &service{start, start()} }

// restart wants exit status 0 after SIGTERM, unless the process has no handler.
func (s *service) restart(t *testing.T, signal syscall.Signal) {
	_ = s.Process.Process.Signal(signal)
	if status := s.Status(t); status > 0 {
		t.Errorf("%v exited with %d:\n%s", s.Args, status, &s.Err)
	}
	s.Process = s.start()
}

// eachNumber calls f for each line that ends in a number, until it returns false.
func eachNumber(t *testing.T, r *os.File, f func(topic []byte, n int) bool) {
	t.Helper()
	OK(t, r.SetReadDeadline(time.Now().Add(2*Patience)))
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		line := lines.Bytes()
		start := bytes.IndexByte(line, '|') + 1
		n, err := strconv.Atoi(string(line[start:]))
		if OK(t, err); !f(line[:start], n) {
			return
		}
	}
	t.Fatalf("the output ended: %v", lines.Err())
}

func TestACollectorRestartsUnderItsAgents(t *testing.T) {
	t.Parallel()
	const agents, each = 20, 10_000
	url := URL(t, "tcp")
	r, w := pipe(t)
	collector := newService(func() *Process { return startWith(t, nil, w, "pubsubdemo client --url %s --listen", url) })
	var servers []*Process
	for i := range agents {
		servers = append(servers, startWith(t, strings.NewReader(numbered(each, fmt.Sprint(i, padding))), nil, "pubsubdemo server --url %s --dial", url))
	}
	var restarting sync.WaitGroup
	var turn sync.Mutex
	next, total := map[string]int{}, 0
	eachNumber(t, r, func(topic []byte, n int) bool {
		if n != next[string(topic)] {
			t.Fatalf("%s%d came in place of %d", topic, n, next[string(topic)])
		}
		next[string(topic)]++
		if total++; total%50_000 == 20_000 {
			restarting.Go(func() {
				turn.Lock()
				defer turn.Unlock()
				collector.restart(t, syscall.SIGTERM)
			})
		}
		return total < agents*each
	})
	restarting.Wait()
	for _, server := range servers {
		server.Exits(t, 0)
	}
}

func TestAMillionLinesCrossRelaysThatRestart(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			const count, restarts = 1_000_000, 12
			a, b, c, d := URL(t, "tcp"), URL(t, "tcp"), URL(t, "tcp"), URL(t, "ipc")
			r, w := pipe(t)
			server := startWith(t, strings.NewReader(numbered(count, padding)), nil, "pubsubdemo server --url %s", a)
			services := []*service{
				newService(func() *Process { return start(t, "pubsubdemo forward --from %s --to %s", a, b) }),
				newService(func() *Process { return play(t, nil, "proxy", c[len("tcp://"):], b[len("tcp://"):]) }),
				newService(func() *Process { return start(t, "pubsubdemo forward --from %s --to %s", c, d) }),
				newService(func() *Process { return startWith(t, nil, w, "pubsubdemo client --url %s", d) }),
			}
			due := make(chan *service, restarts)
			restarted := Go(t, func() error {
				for s := range due {
					s.restart(t, signal)
				}
				return nil
			})
			next, repeats := 0, 0
			func() {
				defer close(due)
				eachNumber(t, r, func(_ []byte, n int) bool {
					if n > next {
						t.Fatalf("line %d came in place of %d", n, next)
					} else if n < next {
						repeats++
					} else if next++; next%60_000 == 0 && next/60_000 <= restarts {
						due <- services[next/60_000%len(services)]
					}
					return next < count
				})
			}()
			restarted()
			server.Exits(t, 0)
			// Each restart may repeat what the hops behind it hold: 3 MiB each.
			if t.Logf("%d repeats", repeats); repeats > restarts*(9<<20)/len(padding) {
				t.Errorf("%d lines came again", repeats)
			}
		})
	}
}

func TestAConsumerUnderManualAckIsKilled(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"workers", "batch"} {
		const count = 10_000
		url := URL(t, "tcp")
		r, w := pipe(t)
		server := startWith(t, strings.NewReader(numbered(count, "t")), nil, "pubsubdemo server --url %s", url)
		consumer := newService(func() *Process { return play(t, w, role, url) })
		done := map[int]bool{}
		eachNumber(t, r, func(_ []byte, n int) bool {
			if !done[n] && len(done)%3000 == 2000 {
				consumer.restart(t, syscall.SIGKILL)
			}
			done[n] = true
			return len(done) < count
		})
		server.Exits(t, 0)
	}
}

func TestANamedClientGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	url, input := URL(t, "tcp"), numbered(3000, "t")
	r, log := pipe(t)
	startWith(t, r, nil, "pubsubdemo server --url %s --wait-subscribers 2", url)
	steady := start(t, "pubsubdemo client --url %s --count 3000", url)
	Write(t, log, []byte(input))
	var all Buffer
	for range 3 {
		startWith(t, nil, &all, "pubsubdemo client --url %s --name archive --count 1000", url).Exits(t, 0)
		steady.Exits(t, 0)
	}
	sameLines(t, &all, input)
}

func TestAServerKeepsWhatAClientLeftUntaken(t *testing.T) {
	t.Parallel()
	url, input := URL(t, "tcp"), numbered(30, "t")
	server := startWith(t, strings.NewReader(input), nil, "pubsubdemo server --url %s", url)
	var all Buffer
	for range 3 {
		startWith(t, nil, &all, "pubsubdemo client --url %s --count 10", url).Exits(t, 0)
	}
	server.Exits(t, 0)
	sameLines(t, &all, input)
}

func TestWhatAStoppedRelayTellsItsSubscribers(t *testing.T) {
	t.Parallel()
	for _, upstream := range []string{"keeps it", "keeps it in vain", "goes on"} {
		t.Run(upstream, func(t *testing.T) {
			t.Parallel()
			from, to := URL(t, "tcp"), URL(t, "tcp")
			r, log := pipe(t)
			server := startWith(t, r, nil, "pubsubdemo server --url %s --retain=%v", from, upstream == "goes on")
			relay := newService(func() *Process { return start(t, "pubsubdemo forward --from %s --to %s", from, to) })
			client := start(t, "pubsubdemo client --url %s --until-close", to)
			Write(t, log, []byte("t|before\n"))
			client.Out.Await(t, "before")
			if upstream != "keeps it" {
				OK(t, relay.Process.Process.Signal(syscall.SIGTERM))
				relay.Exits(t, 0)
				client.Exits(t, 1)
				Mentions(t, &client.Err, "messages may be missing")
				return
			}
			relay.restart(t, syscall.SIGTERM)
			Write(t, log, []byte("t|after\n"))
			OK(t, log.Close())
			server.Exits(t, 0)
			OK(t, relay.Process.Process.Signal(syscall.SIGTERM))
			client.Exits(t, 0)
			sameLines(t, &client.Out, "t|before\nt|after\n")
		})
	}
}

func TestARelayWithNoSubscriberGivesEverythingBack(t *testing.T) {
	t.Parallel()
	from, to, input := URL(t, "tcp"), URL(t, "tcp"), numbered(10, "t")
	server := startWith(t, strings.NewReader(input), nil, "pubsubdemo server --url %s", from)
	relay := newService(func() *Process { return start(t, "pubsubdemo forward --from %s --to %s", from, to) })
	var all Buffer
	startWith(t, nil, &all, "pubsubdemo client --url %s --count 3", to).Exits(t, 0)
	relay.restart(t, syscall.SIGTERM)
	startWith(t, nil, &all, "pubsubdemo client --url %s --count 7", to).Exits(t, 0)
	server.Exits(t, 0)
	sameLines(t, &all, input)
}

func TestAKilledPublisherIsAGapForAClientThatStopsSoon(t *testing.T) {
	t.Parallel()
	url := URL(t, "tcp")
	r, log := pipe(t)
	server := startWith(t, r, nil, "pubsubdemo server --url %s --wait-subscribers 2", url)
	clients := []*Process{start(t, "pubsubdemo client --url %s", url), start(t, "pubsubdemo client --url %s --timeout 5s", url)}
	Write(t, log, []byte("t|last\n"))
	for _, client := range clients {
		client.Out.Await(t, "last")
	}
	server.Kill()
	OK(t, clients[0].Process.Signal(syscall.SIGTERM))
	for _, client := range clients {
		client.Exits(t, 1)
		Mentions(t, &client.Err, "has not ended its stream")
	}
}

func TestAViewerMayLeaveALiveFeed(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--retain", "--drop", "--wait-subscribers 0"} {
		url := URL(t, "tcp")
		server := start(t, "pubsubdemo server --url %s --data x --count 1000000000 %s", url, flag)
		start(t, "pubsubdemo client --url %s --count 1", url).Exits(t, 0)
		OK(t, server.Process.Signal(syscall.SIGTERM))
		server.Exits(t, 0)
	}
}

func TestALiveRelayConfirmsOnlyWhatItHasRelayed(t *testing.T) {
	t.Parallel()
	up, down := URL(t, "tcp"), URL(t, "tcp")
	r, log := pipe(t)
	server := startWith(t, r, nil, "pubsubdemo server --url %s --verbose", up)
	relay := start(t, "pubsubdemo forward --from %s --to %s --retain --name relay --verbose", up, down)
	stuck, err := pubsub.Config{Link: Link()}.NewSubscriber(Context(t), down)
	OK(t, errors.Join(err, stuck.WaitPublishers(Context(t), 1)))
	defer stuck.Close()
	server.Err.Await(t, "connected")
	go func() { _, _ = io.WriteString(log, numbered(300_000, padding)) }() // it ends with the pipe
	Eventually(t, "the subscriber is full", func() bool { return stuck.Stats().ReceivedBytes > 1<<20 })
	OK(t, relay.Process.Signal(syscall.SIGTERM))
	relay.Status(t)
	next := start(t, "pubsubdemo client --url %s --name relay --count 1 --format payload", up)
	next.Exits(t, 0)
	var relayed int64
	for m, err := range stuck.Messages(Context(t)) {
		if gap, ok := errors.AsType[*pubsub.GapError](err); ok {
			relayed += gap.Missed
			break
		}
		if OK(t, err); fmt.Sprintln(m.Seq) == next.Out.String() { // it has sent all that it had
			return
		}
		relayed = int64(m.Seq)
	}
	sameLines(t, &next.Out, fmt.Sprintln(relayed))
}
