package reqrep_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/reqrep"
)

func TestMain(m *testing.M) {
	Overlap(Lighter(8))
	goleak.VerifyTestMain(m)
}

func config(t *testing.T) reqrep.Config { return reqrep.Config{Link: LinkFor(t)} }

func client(t *testing.T, cfg reqrep.Config, urls ...string) *reqrep.Client {
	t.Helper()
	c, err := cfg.NewClient(Context(t), urls[0])
	OK(t, err)
	t.Cleanup(func() { OK(t, c.Close()) })
	for _, url := range urls[1:] {
		OK(t, c.Dial(Context(t), url))
	}
	return c
}

func server(t *testing.T, cfg reqrep.Config, url string, f func(context.Context, reqrep.Request) ([]byte, error)) *reqrep.Server {
	t.Helper()
	s, err := cfg.NewServer(Context(t), url)
	OK(t, err)
	Go(t, func() error {
		if err := s.Serve(context.WithoutCancel(t.Context()), f); !errors.Is(err, reqrep.ErrClosed) {
			return err
		}
		return nil
	})
	t.Cleanup(func() { OK(t, s.Shutdown(t.Context())) }) // the context has ended, so it doesn't wait
	return s
}

func echo(_ context.Context, r reqrep.Request) ([]byte, error) { return r.Payload, nil }

// ask makes call number n, and checks that its own payload comes back.
func ask(ctx context.Context, c *reqrep.Client, n, size int) error {
	reply, err := c.Call(ctx, Payload(n, size))
	if err != nil {
		return err
	}
	return Is(reply, n, size)
}

// askAll makes so many calls at once, and returns a function that waits for them.
func askAll(t *testing.T, c *reqrep.Client, calls, size int) (wait func()) {
	var all sync.WaitGroup
	ctx := Context(t)
	for n := range calls {
		all.Go(func() {
			if err := ask(ctx, c, n, size); err != nil {
				t.Error(err)
			}
		})
	}
	return all.Wait
}

func TestEachCallerGetsItsOwnReply(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.Reverse = strings.HasPrefix(url, "ws:") || strings.HasPrefix(url, "ipc:")
		c := client(t, cfg, url)
		server(t, cfg, url, echo)
		for n := range Lighter(200) {
			OK(t, ask(Context(t), c, n, MixedSize(n)))
		}
		askAll(t, c, 1000, 100)()
		if reply, err := c.Call(Context(t), nil); err != nil || len(reply) != 0 {
			t.Errorf("an empty call gives %q, %v", reply, err)
		}
	})
}

func TestCallsWithTimeoutsAndBrokenLinks(t *testing.T) {
	t.Parallel()
	const callers, each = 2000, 8
	var runs [callers * each]atomic.Int32
	var running, answered, ended atomic.Int32
	cfg, urls := config(t), []string{URL(t, "tcp"), URL(t, "ws")}
	cfg.Workers = 100
	var servers []*reqrep.Server
	for i, url := range urls {
		servers = append(servers, server(t, cfg, url, func(ctx context.Context, r reqrep.Request) ([]byte, error) {
			n, err := Number(r.Payload)
			running.Add(1)
			defer running.Add(-1)
			if runs[n].Add(1); n%4 == 0 { // only its caller can end it
				<-ctx.Done()
			}
			return r.Payload, err
		}))
		urls[i] = NewProxy(t, url, 30).URL
	}
	clients := []*reqrep.Client{client(t, cfg, urls...), client(t, cfg, urls...)}
	var all sync.WaitGroup
	for i := range Lighter(callers) {
		all.Go(func() {
			random := rand.New(rand.NewPCG(uint64(i), 16))
			for n := i * each; n < (i+1)*each; n++ {
				ctx, cancel := context.WithTimeout(t.Context(), Patience)
				switch after := time.Duration(random.IntN(40_000)) * time.Microsecond; n % 8 {
				case 0, 1:
					time.AfterFunc(after, cancel)
				case 4, 5:
					cancel()
					ctx, cancel = context.WithTimeout(t.Context(), after)
				}
				if err := ask(ctx, clients[i%2], n, 8+n%500); err == nil {
					answered.Add(1)
				} else if ended.Add(1); ctx.Err() == nil || !errors.Is(err, ctx.Err()) || n%4 > 1 {
					t.Errorf("call %d: %v", n, err)
				}
				cancel()
			}
		})
	}
	all.Wait()
	for n := range runs {
		if runs[n].Load() > 1 {
			t.Fatalf("call %d has run twice", n)
		}
	}
	Eventually(t, "nothing is left on either side", func() bool {
		left := int64(running.Load())
		for _, s := range []reqrep.Stats{clients[0].Stats(), clients[1].Stats(), servers[0].Stats(), servers[1].Stats()} {
			left += s.Waiting + s.WaitingBytes
			for _, p := range s.Peers {
				left += p.Lag
			}
		}
		return left == 0
	})
	if broken := clients[0].Stats().Left + clients[1].Stats().Left; broken < 5 || ended.Load() < 100 || servers[0].Stats().Received == 0 || servers[1].Stats().Received == 0 {
		t.Errorf("%d links have broken, %d calls were answered and %d ended early", broken, answered.Load(), ended.Load())
	}
}

func TestTheHandlerHasTheCallersContext(t *testing.T) {
	t.Parallel()
	url, seen := URL(t, "tcp"), make(chan string)
	s := server(t, config(t), url, func(ctx context.Context, r reqrep.Request) ([]byte, error) {
		if len(r.Payload) == 8 {
			return r.Payload, nil
		}
		deadline, has := ctx.Deadline()
		seen <- fmt.Sprint(has && time.Until(deadline) > time.Minute && time.Until(deadline) <= time.Hour)
		<-ctx.Done()
		seen <- "ended"
		return nil, ctx.Err()
	})
	c := client(t, config(t), url)
	for _, end := range []string{"cancel", "Close"} {
		for n := range 100 { // so that each side has begun to take its short cuts
			OK(t, ask(Context(t), c, n, 8))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		result := make(chan error)
		go func() { _, err := c.Call(ctx, nil); result <- err }()
		Mentions(t, <-seen, "true")
		OK(t, ask(Context(t), c, 0, 8))
		want := context.Canceled
		if end == "Close" {
			want = reqrep.ErrClosed
			OK(t, c.Close())
		}
		cancel()
		if err := <-result; !errors.Is(err, want) || <-seen != "ended" {
			t.Errorf("after %s: %v", end, err)
		}
	}
	OK(t, s.Close())
}

func TestErrorsReachTheCaller(t *testing.T) {
	t.Parallel()
	cfg, url, log := config(t), URL(t, "tcp"), new(Buffer)
	cfg.MaxSize, cfg.Logger = 1000, log.Logger()
	server(t, cfg, url, func(_ context.Context, r reqrep.Request) ([]byte, error) {
		switch string(r.Payload) {
		case "panic":
			panic("boom")
		case "nil":
			return nil, (*reqrep.RemoteError)(nil)
		case "large":
			return make([]byte, 1001), nil
		case "wordy":
			return nil, errors.New(strings.Repeat("no ", 1000))
		}
		return nil, errors.New(string(r.Payload))
	})
	c := client(t, config(t), url)
	for request, want := range map[string]string{"panic": "panic: boom", "large": "1001 bytes", "nil": "nil", "wordy": "no no", "a\x1b[2J": "a\x1b[2J", "": ""} {
		_, err := c.Call(Context(t), []byte(request))
		if remote, ok := errors.AsType[*reqrep.RemoteError](err); !ok || !strings.Contains(remote.Text, want) || strings.ContainsAny(err.Error(), "\x1b\n") {
			t.Errorf("%q gives %v", request, err)
		}
	}
	log.Await(t, "reqrep_test.go") // the stack stays with the server
	if _, err := c.Call(Context(t), make([]byte, 1001)); !errors.Is(err, reqrep.ErrTooLarge) {
		t.Errorf("over the server's limit: %v", err)
	}
}

func TestCallsSpreadOverTheServers(t *testing.T) {
	t.Parallel()
	a, b := server(t, config(t), URL(t, "tcp"), echo), server(t, config(t), URL(t, "ipc"), echo)
	c := client(t, config(t), a.Addr(), b.Addr())
	Eventually(t, "both serve", func() bool {
		OK(t, ask(Context(t), c, 0, 8))
		return a.Stats().Received > 0 && b.Stats().Received > 0
	})
	// A server that a busy machine holds up gives its call back, and misses some turns.
	Eventually(t, "each has had half of a round", func() bool {
		before := a.Stats().Received
		for n := range 100 {
			OK(t, ask(Context(t), c, n, 8))
		}
		return a.Stats().Received-before == 50
	})
}

func TestCallsLeaveABusyServerForAnIdleOne(t *testing.T) {
	t.Parallel()
	cfg, release := config(t), make(chan struct{})
	cfg.Workers = 2
	busy := server(t, cfg, URL(t, "tcp"), func(_ context.Context, r reqrep.Request) ([]byte, error) { <-release; return r.Payload, nil })
	wait := askAll(t, client(t, cfg, busy.Addr()), 2, 8)
	Eventually(t, "it is busy", func() bool { return busy.Stats().Received == 2 })
	c := client(t, cfg, busy.Addr(), server(t, cfg, URL(t, "tcp"), echo).Addr())
	OK(t, c.WaitServers(Context(t), 2))
	for n := range 20 {
		OK(t, ask(Context(t), c, n, 8))
	}
	close(release)
	wait()
}

func TestClientsTakeTurns(t *testing.T) {
	t.Parallel()
	var order []*reqrep.Peer
	var mu sync.Mutex
	cfg, next := config(t), make(chan struct{})
	cfg.Workers = 4
	s := server(t, cfg, URL(t, "tcp"), func(_ context.Context, r reqrep.Request) ([]byte, error) {
		mu.Lock()
		order = append(order, r.Peer)
		mu.Unlock()
		<-next
		return r.Payload, nil
	})
	for i := range 3 {
		defer askAll(t, client(t, cfg, s.Addr()), 4, 8)()
		Eventually(t, "its calls are there, and the first four have begun", func() bool {
			p := s.Stats().Peers
			mu.Lock()
			defer mu.Unlock()
			return len(p) > i && p[i].Lag == 4 && len(order) == 4
		})
	}
	for begun := 5; begun <= 8; begun++ {
		next <- struct{}{}
		Eventually(t, "the next has begun", func() bool { mu.Lock(); defer mu.Unlock(); return len(order) == begun })
	}
	if order[4] == order[5] || order[5] == order[6] || order[6] == order[7] {
		t.Errorf("the order: %v", order)
	}
	close(next)
}

func TestAServerThatShutsDownFinishesWhatItHasBegun(t *testing.T) {
	t.Parallel()
	cfg, release := config(t), make(chan struct{})
	cfg.Workers = 4
	first, err := cfg.NewServer(Context(t), URL(t, "tcp"))
	OK(t, err)
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() {
		served <- first.Serve(ctx, func(ctx context.Context, r reqrep.Request) ([]byte, error) {
			<-release
			return r.Payload, ctx.Err()
		})
	}()
	proxy := NewProxy(t, first.Addr(), 0)
	c, other := client(t, cfg, proxy.URL), client(t, cfg, proxy.URL)
	wait := askAll(t, c, 50, 100)
	Eventually(t, "four have begun", func() bool { return first.Stats().Received == 4 })
	waitOther := askAll(t, other, 10, 100)
	Eventually(t, "others wait there", func() bool { p := first.Stats().Peers; return len(p) == 2 && p[0].Lag+p[1].Lag == 8 })
	stop()
	second := server(t, cfg, URL(t, "tcp"), echo)
	OK(t, errors.Join(c.Dial(Context(t), second.Addr()), other.Dial(Context(t), second.Addr())))
	waitOther()
	Eventually(t, "the rest is answered", func() bool { return c.Stats().Sent == 46 })
	proxy.HangUp() // and it can still resume
	close(release)
	if wait(); !errors.Is(<-served, context.Canceled) || first.Stats().Received != 4 || second.Stats().Received != 56 {
		t.Errorf("the servers have run %d and %d", first.Stats().Received, second.Stats().Received)
	}
}

func TestADeadServerLeavesTheOutcomeUnknown(t *testing.T) {
	Both(t, []string{"tcp"}, func(t *testing.T, url string) {
		for _, retry := range []bool{false, true} {
			var dead atomic.Bool
			cfg := config(t)
			cfg.Retry, cfg.StallTimeout = retry, 500*time.Millisecond
			cfg.Accept = func(p *reqrep.Peer) error {
				return map[bool]error{true: errors.New("dead")}[dead.Load() && strings.HasPrefix(p.Addr, "127.")]
			}
			first := server(t, cfg, url, func(ctx context.Context, _ reqrep.Request) ([]byte, error) { <-ctx.Done(); return nil, ctx.Err() })
			proxy := NewProxy(t, url, 0)
			c, result := client(t, cfg, proxy.URL), make(chan error)
			go func() { result <- ask(Context(t), c, 7, 8) }()
			Eventually(t, "it runs", func() bool { return first.Stats().Received == 1 })
			second := server(t, cfg, URL(t, "inproc"), echo)
			OK(t, c.Dial(Context(t), second.Addr()))
			dead.Store(true)
			proxy.HangUp()
			if err := <-result; retry != (err == nil) || !retry && (!errors.Is(err, reqrep.ErrUnknown) || second.Stats().Received != 0) {
				t.Errorf("with Retry %v: %v", retry, err)
			}
			OK(t, errors.Join(ask(Context(t), c, 8, 8), first.Close())) // its handler has been cancelled
		}
	})
}

func TestShutdownCancelsTheCalls(t *testing.T) {
	t.Parallel()
	s := server(t, config(t), URL(t, "tcp"), func(ctx context.Context, _ reqrep.Request) ([]byte, error) { <-ctx.Done(); return nil, ctx.Err() })
	c, result := client(t, config(t), s.Addr()), make(chan error)
	go func() { result <- ask(Context(t), c, 7, 8) }()
	Eventually(t, "it runs", func() bool { return s.Stats().Received == 1 })
	OK(t, s.Shutdown(Within(t, 20*time.Millisecond)))
	if err := <-result; !errors.Is(err, reqrep.ErrUnknown) {
		t.Errorf("got %v", err)
	}
	if _, err := c.Call(Within(t, 100*time.Millisecond), nil); !errors.Is(err, context.DeadlineExceeded) || c.Stats().Waiting != 0 {
		t.Errorf("without a server: %v, and %+v", err, c.Stats().Traffic)
	}
}

func TestAnOverloadedServerPushesBack(t *testing.T) {
	t.Parallel()
	const clients, each, size = 20, 8, 512 << 10 // five times what the server keeps
	cfg, release := config(t), make(chan struct{})
	cfg.Workers = each
	s := server(t, cfg, URL(t, "tcp"), func(_ context.Context, r reqrep.Request) ([]byte, error) {
		<-release
		return r.Payload, nil
	})
	var all []*reqrep.Client
	var waits []func()
	for range clients {
		all = append(all, client(t, cfg, s.Addr()))
		waits = append(waits, askAll(t, all[len(all)-1], each, size))
	}
	held := func(stats reqrep.Stats) (n int64) {
		for _, p := range stats.Peers {
			n += p.Lag
		}
		return n
	}
	const most = each + (16<<20)/size
	Eventually(t, "the rest waits at the clients", func() bool {
		var sent, made int64
		for _, c := range all {
			sent, made = sent+held(c.Stats()), made+c.Stats().Waiting
		}
		if held(s.Stats()) > most {
			t.Fatalf("the server holds %d", held(s.Stats()))
		}
		return made == clients*each && sent == most && held(s.Stats()) == most
	})
	close(release)
	for _, wait := range waits {
		wait()
	}
	if got := s.Stats().Received; got != clients*each {
		t.Errorf("%d calls have run", got)
	}
}

func TestAClientThatReadsNothingHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.Workers = 2
	s := server(t, cfg, URL(t, "tcp"), func(_ context.Context, r reqrep.Request) ([]byte, error) {
		if len(r.Payload) == 0 {
			return make([]byte, 1<<20), nil
		}
		return r.Payload, nil
	})
	const req = 0x30
	Write(t, Greet(t, s.Addr(), req), bytes.Repeat(Frame("\x80\x00\x00\x01"), 5000))
	Eventually(t, "it is served", func() bool { return s.Stats().Received > 0 })
	c := client(t, cfg, s.Addr())
	for n := range 500 {
		OK(t, ask(Context(t), c, n, 8))
	}
	if got := s.Stats().Received - 500; got > 16 {
		t.Errorf("the server has made %d MiB of replies for it", got)
	}
}

// The two deadlines are microseconds apart, so the handler's answer can beat the caller's timer.
func TestWhatAHandlerReturnsAtTheDeadlineIsNoReply(t *testing.T) {
	t.Parallel()
	url := URL(t, "inproc")
	server(t, config(t), url, func(ctx context.Context, r reqrep.Request) ([]byte, error) {
		deadline, _ := ctx.Deadline()
		time.Sleep(time.Until(deadline))
		return r.Payload, nil
	})
	c := client(t, config(t), url)
	OK(t, c.WaitServers(Context(t), 1))
	ctx := lateTimer{Within(t, 200*time.Millisecond), time.Now().Add(50 * time.Millisecond)}
	if reply, err := c.Call(ctx, []byte("cut short")); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() == nil {
		t.Errorf("got %q, %v", reply, err)
	}
}

// A lateTimer ends some time after its deadline.
type lateTimer struct {
	context.Context
	deadline time.Time
}

func (c lateTimer) Deadline() (time.Time, bool) { return c.deadline, true }

func TestAClientThatClosesSlowlyHoldsUpNoServer(t *testing.T) {
	t.Parallel()
	cfg, released := config(t), make(chan struct{})
	s := server(t, cfg, URL(t, "tcp"), func(context.Context, reqrep.Request) ([]byte, error) {
		<-released
		return make([]byte, 3<<20), nil // more than the link's credit
	})
	c := client(t, cfg, s.Addr())
	var calls sync.WaitGroup
	for range 2 {
		calls.Go(func() { _, _ = c.Call(Context(t), nil) }) // it ends when Close begins
	}
	Eventually(t, "the calls have begun", func() bool { return s.Stats().Received == 2 })
	proxy := NewProxy(t, server(t, cfg, URL(t, "tcp"), echo).Addr(), 0)
	OK(t, c.Dial(Context(t), proxy.URL))
	Eventually(t, "it has both servers", func() bool { return len(c.Stats().Peers) == 2 })
	proxy.Freeze()
	defer Go(t, c.Close)() // which waits two seconds for the frozen link
	calls.Wait()
	close(released)
	began := time.Now()
	if OK(t, s.Close()); time.Since(began) > 1500*time.Millisecond {
		t.Errorf("the server's Close took %v", time.Since(began))
	}
}
