//go:build unix

package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/store"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A fatal disk kills its process at a chosen change, and halfway if that is a write.
type fatal struct {
	store.System
	kind string // of the changes that count, or "any"
	left *atomic.Int64
}

func (d fatal) step(what string, before func()) {
	if (d.kind == what || d.kind == "any") && d.left.Add(-1) == 0 {
		before()
		fmt.Println("killed at", what)
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

func nothing() {}

func (d fatal) Remove(path string) error { d.step("remove", nothing); return d.System.Remove(path) }
func (d fatal) SyncDir(string) error     { d.step("syncdir", nothing); return nil } // no kill needs it

func (d fatal) Replace(path string, content []byte) error {
	d.step("replace", nothing)
	return d.System.Replace(path, content)
}

func (d fatal) Open(path string) (store.File, error) {
	d.step("open", nothing)
	f, err := d.System.Open(path)
	return fatalFile{f, d}, err
}

type fatalFile struct {
	store.File
	disk fatal
}

func (f fatalFile) Sync() error { f.disk.step("sync", nothing); return nil }
func (f fatalFile) Truncate(size int64) error {
	f.disk.step("truncate", nothing)
	return f.File.Truncate(size)
}

func (f fatalFile) WriteAt(p []byte, offset int64) (int, error) {
	what := map[bool]string{true: "header", false: "write"}[offset == 0]
	f.disk.step(what, func() { _, _ = f.File.WriteAt(p[:len(p)/2], offset) })
	return f.File.WriteAt(p, offset)
}

// doomed publishes into a store until its disk kills it, and prints what Flush has confirmed.
// Its arguments are a URL, a directory, its life's number, and the number and the kind
// of the change at which it dies.
func doomed(args []string) error {
	life, _ := strconv.Atoi(args[2])
	fatalChange, _ := strconv.Atoi(args[3])
	ctx, disk := context.Background(), fatal{kind: args[4], left: new(atomic.Int64)}
	disk.left.Store(int64(fatalChange))
	s, err := socket.New(socket.Config{
		Link: Link(), Protocol: socket.Pub, Format: filter.Format{Sep: '|'}, Backlog: true,
		Store: store.Config{Dir: args[1], Bytes: 8 << 20, Disk: disk},
	})
	if err != nil {
		return err
	}
	err = s.Open(ctx, args[0], socket.Listen)
	for n := 0; err == nil; n++ {
		// Most lives wait for both witnesses now and then, so that neither lags beyond the bound.
		if n%500 == 0 && life%4 != 3 {
			if err = cmp.Or(s.WaitPeers(ctx, 2), s.WaitTaken(ctx)); err != nil {
				break
			}
		}
		if err = s.Send(ctx, args[2], Payload(n, MixedSize(n)/4+8)); n%9 == 8 && err == nil {
			if err = s.Flush(ctx); err == nil {
				fmt.Println("confirmed", n+1)
			}
		}
	}
	return err
}

// A witness is a named subscriber that notes what each number has meant.
type witness struct {
	mu    sync.Mutex
	last  uint64
	count map[string]int // of each life's messages
}

func (w *witness) see(m pubsub.Message, meanings *sync.Map) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, err := Number(m.Payload)
	meaning := fmt.Sprint(m.Topic, "/", n)
	if earlier, _ := meanings.LoadOrStore(m.Seq, meaning); err != nil || earlier != meaning || m.Seq > w.last+1 {
		return fmt.Errorf("number %d after %d means %s, and has meant %s: %w", m.Seq, w.last, meaning, earlier, err)
	}
	if m.Seq > w.last { // or else a receipt has died with its publisher
		if n != w.count[m.Topic] {
			return fmt.Errorf("%s came after %d of that life", meaning, w.count[m.Topic])
		}
		w.last, w.count[m.Topic] = m.Seq, n+1
	}
	return nil
}

func TestAStoredPublisherIsKilledAtEveryKindOfMoment(t *testing.T) {
	Each(t, []string{"tcp", "ipc"}, func(t *testing.T, url string) {
		const lives = 200
		dir, random := t.TempDir(), rand.New(rand.NewPCG(1, uint64(len(url[:3])+int(url[0]))))
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var meanings sync.Map
		witnesses := []*witness{{count: map[string]int{}}, {count: map[string]int{}}}
		for i, w := range witnesses {
			cfg := pubsub.Config{Link: Link(), Start: pubsub.Oldest}
			cfg.Name = fmt.Sprint(i)
			Go(t, func() error {
				for ctx.Err() == nil {
					sub, err := cfg.NewSubscriber(ctx, url)
					for n := 0; err == nil && (i == 0 || n < 2000); n++ { // the second is redeployed now and then
						var m pubsub.Message
						if m, err = sub.Recv(ctx); err == nil {
							err = w.see(m, &meanings)
						}
					}
					if sub != nil {
						_ = sub.Close() // it has no error to give
					}
					if err != nil && ctx.Err() == nil {
						t.Error(err) // at once, or each further life would wait for this witness
						break
					}
				}
				return nil
			})
		}

		confirmed, moments := map[string]int{}, map[string]int{}
		for life := range lives {
			if t.Failed() {
				return
			}
			change := 1 + random.IntN([]int{8, 60, 200}[random.IntN(3)]) // recovery makes the first few
			kind := "any"
			if random.IntN(4) == 0 { // in a rotation, or in trimming once the store is full
				kind, change = []string{"header", "open", "truncate", "remove"}[random.IntN(3+2*life/lives)], 1+random.IntN(2)
			}
			p := play(t, nil, "doomed", url, dir, fmt.Sprint(life), fmt.Sprint(change), kind)
			p.Exits(t, -1)
			for line := range strings.Lines(p.Out.String()) {
				if words := strings.Fields(line); words[0] == "confirmed" {
					confirmed[fmt.Sprint(life)], _ = strconv.Atoi(words[1])
				} else {
					moments[words[2]]++
				}
			}
		}
		pub, err := pubsub.Config{Link: Link(), Store: dir}.NewPublisher(ctx, url)
		OK(t, err)
		defer pub.Close()
		OK(t, pub.Publish(ctx, "end", Payload(0, 8)))
		confirmed["end"] = 1
		for _, w := range witnesses {
			Eventually(t, "all that was confirmed has come", func() bool {
				w.mu.Lock()
				defer w.mu.Unlock()
				return t.Failed() || w.count["end"] == 1
			})
			for life, n := range confirmed {
				if w.count[life] < n {
					t.Errorf("life %s has confirmed %d, and %d came", life, n, w.count[life])
				}
			}
		}
		if t.Log(witnesses[0].last, "messages; killed at", moments); moments["header"]*moments["remove"]*moments["open"]*moments["truncate"]*moments["replace"]*moments["write"]*moments["sync"] == 0 {
			t.Error("a kind of moment is missing")
		}
	})
}

// nextNumbers reads lines until each topic has come to count. A number may come again.
func nextNumbers(t *testing.T, r *os.File, topics, count int, each func(total int)) {
	t.Helper()
	next, total := map[string]int{}, 0
	eachNumber(t, r, func(topic []byte, n int) bool {
		if n > next[string(topic)] {
			t.Fatalf("%s%d came in place of %d", topic, n, next[string(topic)])
		} else if n == next[string(topic)] {
			next[string(topic)]++
			total++
			each(total)
		}
		return total < topics*count
	})
}

func TestAnAgentSpoolsWhileItsCollectorIsAway(t *testing.T) {
	t.Parallel()
	url, dir, lines := URL(t, "tcp"), t.TempDir(), strings.SplitAfter(numbered(90_000, padding), "\n")
	agent := func(life int) *Process {
		r, log := pipe(t)
		p := startWith(t, r, nil, "pubsubdemo server --url %s --dial --store %s", url, dir)
		Write(t, log, []byte(strings.Join(lines[life*30_000:][:30_000], "")))
		Eventually(t, "the input is stored", func() bool {
			status := start(t, "pubsubdemo store %s", dir)
			return status.Status(t) == 0 && strings.Contains(status.Out.String(), fmt.Sprint("from 1 to ", life*30_000+30_000))
		})
		if life == 2 {
			OK(t, log.Close())
		}
		return p
	}
	first := agent(0)
	OK(t, first.Process.Signal(syscall.SIGTERM))
	first.Exits(t, 0)
	Mentions(t, &first.Err, "keeps 30,000 messages")
	agent(1).Kill()
	last := agent(2)
	collector := start(t, "pubsubdemo client --url %s --listen --until-close", url)
	last.Exits(t, 0)
	collector.Exits(t, 0)
	sameLines(t, &collector.Out, strings.Join(lines, ""))
}

func TestAHubWithAStoreIsKilledUnderItsAgents(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			const agents, each = 3, 60_000
			in, out, dir := URL(t, "tcp"), URL(t, "tcp"), t.TempDir()
			hub := newService(func() *Process {
				return start(t, "pubsubdemo forward --from %s --from-listen --to %s --store %s --store-size 2MiB", in, out, dir)
			})
			var servers []*Process
			for i := range agents {
				servers = append(servers, startWith(t, strings.NewReader(numbered(each, fmt.Sprint(i, padding))), nil, "pubsubdemo server --url %s --dial", in))
			}
			r, w := pipe(t)
			client := startWith(t, nil, w, "pubsubdemo client --url %s --name archive", out)
			nextNumbers(t, r, agents, each, func(total int) {
				if total%100_000 == 10_000 {
					hub.restart(t, signal)
				}
			})
			go func() { _, _ = io.Copy(io.Discard, r) }() // repeats may be left
			for _, server := range servers {
				server.Exits(t, 0)
			}
			OK(t, client.Process.Signal(syscall.SIGTERM))
			client.Exits(t, 0) // so it has had no gap
		})
	}
}

func TestAHubThatIsKilledUnderALiveFeedPassesOnAGap(t *testing.T) {
	t.Parallel()
	in, out, dir, ctx := URL(t, "tcp"), URL(t, "tcp"), t.TempDir(), Context(t)
	cfg := pubsub.Config{Link: Link()}
	feed, err := cfg.NewPublisher(ctx, in)
	OK(t, err)
	defer feed.Shutdown(t.Context()) //nolint:errcheck // the hub is killed first
	sub, err := cfg.NewSubscriber(ctx, out)
	OK(t, err)
	defer sub.Close()
	var got []string
	for life := range 2 {
		hub := start(t, "pubsubdemo forward --from %s --to %s --store %s", in, out, dir)
		OK(t, errors.Join(feed.WaitSubscribers(ctx, 1), feed.Publish(ctx, "t", fmt.Append(nil, life))))
		for m, err := range sub.Messages(ctx) {
			if got = append(got, fmt.Sprintf("%s%v", m.Payload, errors.Is(err, pubsub.ErrGap))); err == nil {
				break
			}
		}
		hub.Kill()
		Eventually(t, "the hub has gone", func() bool { return len(feed.Stats().Peers) == 0 })
		OK(t, feed.Publish(ctx, "t", []byte("missed")))
	}
	if fmt.Sprint(got) != "[0false true 1false]" {
		t.Error(got)
	}
}

func TestASignalLosesNothingThatWasReadFromAPipe(t *testing.T) {
	t.Parallel()
	input := numbered(200_000, padding)
	for name, c := range map[string]struct{ sender, receiver string }{
		"a full store": {"pubsubdemo server --store %s --store-size 1MiB", ""},
		"a server":     {"pubsubdemo server --name %s", "pubsubdemo client --until-close"},
		"a pair":       {"pairdemo server --name %s", "pairdemo client"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, dir := URL(t, "tcp"), t.TempDir()
			r, w := pipe(t)
			out, printed := pipe(t)
			Go(t, func() error { _, err := io.WriteString(w, input); return errors.Join(err, w.Close()) })
			sender := startWith(t, r, nil, c.sender+" --url %s", dir, url)
			var got Buffer
			if c.receiver == "" {
				sender.Err.Await(t, "the store is full")
			} else {
				startWith(t, nil, printed, c.receiver+" --url %s", url)
				_, err := io.CopyN(&got, out, 100_000)
				OK(t, err)
			}
			OK(t, sender.Process.Signal(syscall.SIGTERM))
			if c.receiver == "" {
				sender.Exits(t, 0)
				startWith(t, nil, nil, "pubsubdemo server --url %s --store %s", url, dir)
				startWith(t, nil, printed, "pubsubdemo client --url %s --until-close", url)
			}
			OK(t, printed.Close())
			for _, from := range []*os.File{out, r} { // what was sent, and then what was left in the pipe
				_, err := io.Copy(&got, from)
				OK(t, err)
			}
			sender.Exits(t, 0)
			sameLines(t, &got, input)
		})
	}
}
