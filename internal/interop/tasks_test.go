package interop

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"
	"go.nanomsg.org/mangos/v3/protocol/xpull"
	"go.nanomsg.org/mangos/v3/protocol/xpush"
	"go.nanomsg.org/mangos/v3/protocol/xrep"
	"go.nanomsg.org/mangos/v3/protocol/xreq"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pipeline"
	"github.com/mangrove-sp/mangrove/reqrep"
	"github.com/mangrove-sp/mangrove/transport"
)

// ourTasks is ours for jobs and calls.
func ourTasks(t *testing.T, s scene, link transport.Link) (send func(context.Context) error, recv func(context.Context) (string, error)) {
	heard := make(chan string, 1)
	hear := func(payload []byte) {
		select {
		case heard <- string(payload):
		default:
		}
	}
	recv = func(ctx context.Context) (string, error) {
		select {
		case text := <-heard:
			return text, nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	done := func(context.Context) error { return nil } // the peer prints what it has had by then
	switch s.role {
	case "push":
		p, err := pipeline.Config{Link: link, Reverse: !s.listen}.NewProducer(Context(t), s.url)
		OK(t, err)
		t.Cleanup(func() { OK(t, p.Close()) }) // no sooner: libnanomsg can discard what it has read when the link ends
		return func(ctx context.Context) error { return p.Send(ctx, []byte(ourText)) }, nil
	case "pull":
		serveJobs(t, pipeline.Config{Link: link, Reverse: s.listen}, s.url, hear)
		return nil, recv
	case "req":
		c := newClient(t, reqrep.Config{Link: link, Reverse: s.listen}, s.url)
		return done, func(ctx context.Context) (string, error) {
			reply, err := c.Call(ctx, []byte(ourText))
			return string(reply), err
		}
	}
	serveCalls(t, reqrep.Config{Link: link, Reverse: !s.listen}, s.url, func(request []byte) []byte {
		hear(request)
		return []byte(ourText)
	})
	return done, recv
}

func serveJobs(t *testing.T, cfg pipeline.Config, url string, do func([]byte)) *pipeline.Worker {
	w, err := cfg.NewWorker(Context(t), url)
	OK(t, err)
	go w.Serve(context.WithoutCancel(t.Context()), func(_ context.Context, job pipeline.Job) error { do(job.Payload); return nil }) //nolint:errcheck // Shutdown has the same result
	t.Cleanup(func() { _ = w.Shutdown(t.Context()) })
	return w
}

func serveCalls(t *testing.T, cfg reqrep.Config, url string, answer func([]byte) []byte) *reqrep.Server {
	s, err := cfg.NewServer(Context(t), url)
	OK(t, err)
	go s.Serve(t.Context(), func(_ context.Context, r reqrep.Request) ([]byte, error) { return answer(r.Payload), nil }) //nolint:errcheck // it has no other error than the context's
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func newClient(t *testing.T, cfg reqrep.Config, url string) *reqrep.Client {
	c, err := cfg.NewClient(Context(t), url)
	OK(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// device returns where a stock device listens for those who ask, and for those who answer.
func device(t *testing.T, role string) (front, back string) {
	kinds := [2]func() (mangos.Socket, error){xrep.NewSocket, xreq.NewSocket}
	if role == "push" || role == "pull" {
		kinds = [2]func() (mangos.Socket, error){xpull.NewSocket, xpush.NewSocket}
	}
	var sockets [2]mangos.Socket
	urls := [2]string{URL(t, "tcp"), URL(t, "tcp")}
	for i, open := range kinds {
		sock, err := open()
		OK(t, errors.Join(err, sock.Listen(urls[i])))
		t.Cleanup(func() { _ = sock.Close() })
		sockets[i] = sock
	}
	OK(t, mangos.Device(sockets[0], sockets[1]))
	return urls[0], urls[1]
}

func TestThroughADevice(t *testing.T) {
	for _, peer := range peers[:2] {
		for _, role := range []string{"push", "pull", "req", "rep"} {
			t.Run(peer.name+"/"+role, func(t *testing.T) {
				t.Parallel()
				our, their := device(t, role)
				if role == "pull" || role == "rep" {
					our, their = their, our
				}
				send, recv := ours(t, scene{role: role, url: our})
				exchange(t, send, recv, peer.start(t, scene{role: role, listen: true, url: their}))
			})
		}
	}
}

func TestConcurrentCallsThroughADevice(t *testing.T) {
	front, back := device(t, "req")
	for range 2 {
		serveCalls(t, reqrep.Config{Link: Link(), Reverse: true}, back, func(request []byte) []byte { return request })
	}
	var all sync.WaitGroup
	for i := range 2 {
		c := newClient(t, reqrep.Config{Link: Link()}, front)
		for n := range 1000 {
			all.Go(func() {
				reply, err := c.Call(Context(t), Payload(1000*i+n, 50))
				if err = errors.Join(err, Is(reply, 1000*i+n, 50)); err != nil {
					t.Error(err)
				}
			})
		}
	}
	all.Wait()
}

func TestAWorkerThatStopsRunsWhatAStockProducerHasSent(t *testing.T) {
	const jobs = 900
	var runs [jobs]atomic.Int32
	var count atomic.Int32
	sent, allSent := context.WithCancel(t.Context())
	defer allSent()
	do := func(payload []byte) {
		n, _ := Number(payload)
		<-sent.Done()                // mangos itself drops a job that it is writing when a link ends
		time.Sleep(time.Millisecond) // the work
		runs[n].Add(1)
		count.Add(1)
	}
	url := URL(t, "tcp")
	theirs, cfg := stock(t, scene{role: "pull", url: url}), pipeline.Config{Link: Link()}
	stopped := serveJobs(t, cfg, url, do)
	serveJobs(t, cfg, url, do)
	Eventually(t, "it is connected", func() bool { return len(stopped.Stats().Peers) == 1 })
	for n := range jobs {
		OK(t, theirs.Send(Payload(n, 100)))
	}
	allSent()
	Eventually(t, "the work is under way", func() bool { return count.Load() > jobs/3 })
	OK(t, stopped.Close())
	Eventually(t, "all is done", func() bool { return count.Load() >= jobs })
	for n := range runs {
		if runs[n].Load() != 1 {
			t.Fatalf("job %d has run %d times", n, runs[n].Load())
		}
	}
}

func TestAWorkerThatIsClosingDrawsNoJobsFromAStockProducer(t *testing.T) {
	for _, scheme := range []string{"tcp", "ws"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			cfg, url := pipeline.Config{Link: Link()}, URL(t, scheme)
			released, release := context.WithCancel(t.Context())
			defer release()
			first, err := cfg.NewProducer(Context(t), URL(t, scheme))
			OK(t, errors.Join(err, first.Send(Context(t), nil)))
			closing := serveJobs(t, cfg, first.Addr(), func([]byte) { <-released.Done() })
			Eventually(t, "it is busy", func() bool { return closing.Stats().Received == 1 })
			proxy := NewProxy(t, url, 0)
			OK(t, closing.Dial(Context(t), proxy.URL))
			closed := Go(t, closing.Close)
			Eventually(t, "it is closing", func() bool { return errors.Is(closing.Serve(t.Context(), nil), pipeline.ErrClosed) })

			theirs := stock(t, scene{role: "pull", url: url})
			OK(t, theirs.Send([]byte(ourText)))
			Eventually(t, "it has tried twice", func() bool { return proxy.Relayed() >= 2 })
			release()
			closed()
			OK(t, first.Close())
			_, recv := ourTasks(t, scene{role: "pull", url: url}, Link())
			if job, err := recv(Context(t)); job != ourText {
				t.Errorf("the next worker got %q, %v", job, err)
			}
		})
	}
}

func TestAStockClientTakesItsCallElsewhere(t *testing.T) {
	cfg, release := reqrep.Config{Link: Link(), Workers: 1}, make(chan struct{})
	first := serveCalls(t, cfg, URL(t, "tcp"), func([]byte) []byte { <-release; return []byte("first") })
	theirs, replies := stock(t, scene{role: "rep", listen: true, url: first.Addr()}), make(chan string)
	for range 2 {
		c, err := theirs.OpenContext()
		OK(t, errors.Join(err, c.SetOption(mangos.OptionRecvDeadline, Patience/2), c.Send(nil)))
		go func() { reply, _ := c.Recv(); replies <- string(reply) }()
	}
	Eventually(t, "one runs and one waits", func() bool {
		s := first.Stats()
		return s.Received == 1 && len(s.Peers) == 1 && s.Peers[0].Lag == 2
	})
	closed := Go(t, first.Close)
	Eventually(t, "it is closing", func() bool { return first.Stats().Peers[0].Lag == 1 })
	OK(t, theirs.Dial(serveCalls(t, cfg, URL(t, "tcp"), func([]byte) []byte { return []byte("second") }).Addr()))
	close(release)
	closed()
	if got := <-replies + " " + <-replies; got != "first second" && got != "second first" {
		t.Errorf("got %q, want one reply from each server", got)
	}
}
