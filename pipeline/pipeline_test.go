package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pipeline"
)

func TestEveryJobIsDoneOnce(t *testing.T) {
	Both(t, All, func(t *testing.T, url string) {
		for _, reverse := range []bool{false, true} {
			cfg, done, jobs := config(t), new(tally), Lighter(1000)
			cfg.Reverse = reverse
			p := producer(t, cfg, url)
			_, stop := worker(t, cfg, url, done.do)
			for n := range jobs {
				OK(t, p.Send(Context(t), Payload(n, MixedSize(n))))
			}
			OK(t, p.Close())
			if IsPlain(t) {
				Eventually(t, "all is done", func() bool { return done.count() == jobs })
			}
			done.once(t, jobs)
			if s := p.Stats(); s.Accepted != int64(jobs) || s.Sent != s.Accepted || s.Waiting+s.WaitingBytes+s.Lost != 0 {
				t.Errorf("the books: %+v", s.Traffic)
			}
			if err := stop(); err != context.Canceled { //nolint:errorlint // nothing else may be in it
				t.Errorf("Serve returned %v", err)
			}
		}
	})
}

func TestBrokenLinksRepeatNothing(t *testing.T) {
	Each(t, []string{"tcp", "tls+tcp", "ws"}, func(t *testing.T, url string) {
		done, jobs := new(tally), Lighter(100_000)
		p := producer(t, config(t), url)
		for range 2 {
			worker(t, config(t), NewProxy(t, url, 40).URL, done.do)
		}
		send(t, p, 0, jobs)
		OK(t, p.Close())
		if done.once(t, jobs); p.Stats().Left < 5 {
			t.Errorf("only %d links have broken", p.Stats().Left)
		}
	})
}

func TestSeveralProducersAndWorkers(t *testing.T) {
	t.Parallel()
	done, urls := new(tally), []string{URL(t, "tcp"), URL(t, "ipc"), URL(t, "inproc")}
	for range 3 {
		w, _ := worker(t, config(t), "", done.do)
		for _, url := range urls {
			OK(t, w.Dial(Context(t), url))
		}
	}
	var all sync.WaitGroup
	for i, url := range urls {
		all.Go(func() {
			p := producer(t, config(t), url)
			send(t, p, 5000*i, 5000*(i+1))
			OK(t, p.Close())
		})
	}
	all.Wait()
	done.once(t, 15_000)
}

func TestWorkersRunAtOnce(t *testing.T) {
	Both(t, []string{"tcp"}, func(t *testing.T, url string) {
		cfg, full := config(t), make(chan struct{})
		cfg.Workers = 7
		var running, most atomic.Int32
		p := producer(t, cfg, url)
		w, _ := worker(t, cfg, url, func(context.Context, pipeline.Job) error {
			defer running.Add(-1)
			if n := running.Add(1); n > 7 || n == 7 && most.Load() == 0 {
				most.Store(n)
			}
			<-full
			return nil
		})
		send(t, p, 0, 50)
		Eventually(t, "seven run", func() bool { return most.Load() >= 7 })
		close(full)
		if OK(t, errors.Join(p.Close(), w.Close())); most.Load() != 7 || w.Stats().Received != 50 {
			t.Errorf("%d have run at once, and %d in all", most.Load(), w.Stats().Received)
		}
	})
}

func TestAFailingJobTakesNoOtherWithIt(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func() error{
		"boom": func() error { return errBoom }, "panic: boom": func() error { panic(errBoom) }, "Goexit": func() error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			Both(t, []string{"tcp"}, func(t *testing.T, url string) {
				cfg, runs, failed := config(t), new(tally), new(tally)
				cfg.Attempts = 3
				cfg.OnFailed = func(job pipeline.Job, err error) {
					Mentions(t, err, name)
					failed.onFailed(job, err)
				}
				p := producer(t, cfg, url)
				w, _ := worker(t, cfg, url, func(ctx context.Context, job pipeline.Job) error {
					if _ = runs.do(ctx, job); number(job) == 2000 {
						return fail()
					}
					return nil
				})
				send(t, p, 2000, 2001)
				send(t, p, 0, 2000)
				Eventually(t, "it serves", func() bool { return w.Stats().Received > 0 })
				OK(t, errors.Join(p.Close(), w.Close()))
				if runs.of(2000) != "[1 2 3]" || failed.of(2000) != "[3]" || failed.count() != 1 {
					t.Errorf("it has run as %s, and OnFailed has had %v", runs.of(2000), failed.runs)
				}
				delete(runs.runs, 2000)
				runs.once(t, 2000)
			})
		})
	}
}

func TestWithoutOnFailedCloseReportsTheLoss(t *testing.T) {
	Both(t, []string{"tcp"}, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.Attempts = 2
		p := producer(t, cfg, url)
		w, _ := worker(t, cfg, url, func(context.Context, pipeline.Job) error { return errBoom })
		send(t, p, 0, 3)
		Eventually(t, "it serves", func() bool { return w.Stats().Received > 0 })
		lost(t, errors.Join(p.Close(), w.Close()), 3, "boom")
	})
}

func TestAWorkerThatFailsEverythingCostsNoJob(t *testing.T) {
	t.Parallel()
	cfg, done, url := config(t), new(tally), URL(t, "tcp")
	cfg.Attempts = 3
	p, begin := producer(t, cfg, url), make(chan struct{})
	worker(t, cfg, url, func(ctx context.Context, job pipeline.Job) error {
		<-begin
		return done.do(ctx, job)
	})
	send(t, p, 0, 300)
	Eventually(t, "the sound worker is busy", func() bool { s := p.Stats(); return len(s.Peers) == 1 && s.Peers[0].Lag > 0 })
	bad, _ := worker(t, cfg, url, func(context.Context, pipeline.Job) error { return errBoom })
	Eventually(t, "the other has failed some", func() bool { return bad.Stats().Received > 100 })
	time.Sleep(300 * time.Millisecond) // longer than the pauses between all attempts
	close(begin)
	if OK(t, p.Close()); done.count() != 300 {
		t.Errorf("%d are done", done.count())
	}
}

// The slow worker has been fast, so it has many jobs in hand when it gets stuck.
func TestASlowWorkerHoardsNothing(t *testing.T) {
	t.Parallel()
	cfg, done, url := config(t), new(tally), URL(t, "tcp")
	cfg.Workers, cfg.StallTimeout = 2, time.Second
	p, release := producer(t, cfg, url), make(chan struct{})
	var stuck atomic.Int32
	worker(t, cfg, url, func(ctx context.Context, job pipeline.Job) error {
		if number(job) >= 20_000 {
			stuck.Add(1)
			<-release
		}
		return done.do(ctx, job)
	})
	send(t, p, 0, 25_000)
	Eventually(t, "it is stuck", func() bool { return stuck.Load() == 2 })
	worker(t, cfg, url, done.do)
	Eventually(t, "only its own two are left", func() bool { return done.count() == 25_000-2 })
	time.AfterFunc(3*cfg.StallTimeout, func() { close(release) }) // nor does a long job lose its worker, even in Close
	OK(t, p.Close())
	done.once(t, 25_000)
}

func TestAWorkerThatIsBusyForAnotherProducerHoardsNothing(t *testing.T) {
	t.Parallel()
	cfg, done, first, second := config(t), new(tally), URL(t, "tcp"), URL(t, "tcp")
	cfg.Workers = 1
	p, q, release := producer(t, cfg, first), producer(t, cfg, second), make(chan struct{})
	busy, _ := worker(t, cfg, second, func(ctx context.Context, job pipeline.Job) error {
		if number(job) == 10 {
			<-release
			return nil
		}
		return done.do(ctx, job)
	})
	send(t, q, 0, 1)
	Eventually(t, "its window is known", func() bool { return q.Stats().Sent == 1 })
	OK(t, busy.Dial(Context(t), first))
	send(t, p, 10, 11)
	Eventually(t, "it is busy", func() bool { return busy.Stats().Received == 2 })
	send(t, q, 1, 10) // the first of these goes to it at once
	worker(t, cfg, second, done.do)
	OK(t, q.Close())
	done.once(t, 10)
	close(release)
	OK(t, p.Close())
}

func TestStoppingAWorkerUsesNoAttempt(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"context", "Close", "Shutdown"} {
		cfg, done, url := config(t), new(tally), URL(t, "tcp")
		cfg.Attempts, cfg.Workers = 1, 3
		p, release := producer(t, cfg, url), make(chan struct{})
		var stuck atomic.Int32
		w, stop := worker(t, cfg, url, func(ctx context.Context, job pipeline.Job) error {
			if number(job) < 600 {
				return done.do(ctx, job)
			}
			stuck.Add(1)
			select {
			case <-ctx.Done():
				return fmt.Errorf("stopped: %w", ctx.Err())
			case <-release:
				return done.do(ctx, job)
			}
		})
		send(t, p, 0, 900)
		Eventually(t, "three run", func() bool { return stuck.Load() == 3 })
		switch how {
		case "context":
			Mentions(t, stop(), "canceled")
		case "Close":
			before := done.count() // under 600, if jobs that were given back have been overtaken
			time.AfterFunc(200*time.Millisecond, func() { close(release) })
			if OK(t, w.Close()); done.count() < before+3 {
				t.Errorf("Close has finished only %d", done.count()-before)
			}
		case "Shutdown":
			OK(t, w.Shutdown(Within(t, 50*time.Millisecond)))
		}
		worker(t, cfg, url, done.do)
		OK(t, p.Close())
		done.once(t, 900)
	}
}

func TestAWorkerThatIsClosingStillResumes(t *testing.T) {
	Each(t, []string{"tcp", "ws"}, func(t *testing.T, url string) {
		p, proxy := producer(t, config(t), url), NewProxy(t, url, 0)
		released, release := context.WithCancel(t.Context())
		defer release()
		w, _ := worker(t, config(t), proxy.URL, func(context.Context, pipeline.Job) error { <-released.Done(); return nil })
		send(t, p, 0, 1)
		Eventually(t, "it has the job", func() bool { return w.Stats().Received == 1 })
		closed := Go(t, w.Close)
		Eventually(t, "it is closing", func() bool { return isClosing(w) })
		proxy.HangUp()
		Eventually(t, "it is back", func() bool { return w.Stats().Reconnects == 1 })
		release()
		closed()
		OK(t, p.Close())
	})
}

func TestAWorkerThatWasGivenUpStartsAnew(t *testing.T) {
	t.Parallel()
	for _, hasty := range []string{"producer", "worker"} {
		for _, reverse := range []bool{false, true} {
			t.Run(fmt.Sprint(hasty, reverse), func(t *testing.T) {
				t.Parallel()
				var away atomic.Bool
				configs, runs, release := map[string]pipeline.Config{}, new(tally), make(chan struct{})
				for _, side := range []string{"producer", "worker"} {
					cfg := config(t)
					cfg.Reverse, cfg.Workers, cfg.Accept = reverse, 1, func(*pipeline.Peer) error { return map[bool]error{true: errBoom}[away.Load()] }
					if side == hasty {
						cfg.StallTimeout = time.Second
					}
					configs[side] = cfg
				}
				url := URL(t, "tcp")
				proxy := NewProxy(t, url, 0)
				p := producer(t, configs["producer"], map[bool]string{false: url, true: proxy.URL}[reverse])
				w, _ := worker(t, configs["worker"], map[bool]string{true: url, false: proxy.URL}[reverse], func(ctx context.Context, job pipeline.Job) error {
					if _ = runs.do(ctx, job); number(job) == 5 {
						<-release
					}
					return nil
				})
				send(t, p, 0, 6)
				Eventually(t, "the last one runs", func() bool { return runs.count() == 6 && p.Stats().Sent == 5 })
				away.Store(true)
				proxy.HangUp()
				Eventually(t, "both have noticed", func() bool { return p.Stats().Left > 0 && w.Stats().Left > 0 })
				// Only one side has given the other up by then, which a worker doesn't show. Short steps
				// leave it the time even if this process is held up.
				for range 15 {
					time.Sleep(100 * time.Millisecond)
				}
				away.Store(false)
				close(release)
				send(t, p, 6, 20)
				Eventually(t, "all is done", func() bool { return p.Stats().Sent == 20 })
				if OK(t, p.Close()); runs.count() != 20 || runs.of(4) != "[1]" || len(runs.runs[5]) != 2 || runs.of(6) != "[1]" {
					t.Errorf("the runs: %v", runs.runs)
				}
			})
		}
	}
}

func TestCloseGivesUpWithoutAWorker(t *testing.T) {
	t.Parallel()
	cfg, failed := config(t), new(tally)
	cfg.Reverse, cfg.StallTimeout, cfg.SendBuffer, cfg.OnFailed = true, 200*time.Millisecond, 10*(24+64), failed.onFailed
	p := producer(t, cfg, URL(t, "tcp"))
	send(t, p, 0, 10)
	Eventually(t, "an attempt has failed", func() bool { return p.Stats().Endpoints[0].Err != nil })
	err := p.Send(Within(t, 100*time.Millisecond), nil)
	if Mentions(t, err, "refused"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a full buffer gives %v", err)
	}
	lost(t, p.Close(), 10, "no worker", "refused")
	if err = p.Send(Context(t), nil); !errors.Is(err, pipeline.ErrClosed) || failed.count() != 10 {
		t.Errorf("Send after Close gives %v, and OnFailed has had %d", err, failed.count())
	}
}

func TestShutdownReportsWhatIsLeft(t *testing.T) {
	Both(t, []string{"tcp"}, func(t *testing.T, url string) {
		p := producer(t, config(t), url)
		w, _ := worker(t, config(t), url, func(ctx context.Context, _ pipeline.Job) error { <-ctx.Done(); return ctx.Err() })
		send(t, p, 0, 20)
		Eventually(t, "one runs", func() bool { return w.Stats().Received > 0 && (!IsPlain(t) || p.Stats().Sent == 20) })
		lost(t, errors.Join(p.Shutdown(Within(t, 50*time.Millisecond)), w.Shutdown(Within(t, 200*time.Millisecond))), 20)
	})
}

func TestSizeLimits(t *testing.T) {
	t.Parallel()
	cfg, small, done, url := config(t), config(t), new(tally), URL(t, "tcp")
	cfg.MaxSize, cfg.Attempts, small.MaxSize = 1000, 2, 100
	p := producer(t, cfg, url)
	worker(t, small, url, done.do)
	if err := p.Send(Context(t), make([]byte, 1001)); !errors.Is(err, pipeline.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
	OK(t, errors.Join(p.Send(Context(t), Payload(1, 101)), p.Send(Context(t), Payload(0, 100))))
	err := p.Close()
	if lost(t, err, 1, "101 bytes", "100"); !errors.Is(err, pipeline.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
	done.once(t, 1)
}

func TestMisuse(t *testing.T) {
	t.Parallel()
	_, err := pipeline.Config{Workers: -1}.NewWorker(Context(t), "")
	Mentions(t, err, "negative")
	_, err = pipeline.NewProducer(Context(t), "mem://jobs")
	Mentions(t, err, "inproc://")
	url, done := URL(t, "inproc"), new(tally)
	p := producer(t, config(t), url)
	w, _ := worker(t, config(t), url, done.do)
	send(t, p, 0, 1)
	OK(t, p.Close())
	Mentions(t, w.Serve(Context(t), done.do), "running already")
	OK(t, w.Close())
	for _, err := range []error{w.Serve(Context(t), done.do), w.Dial(Context(t), url), p.WaitWorkers(Context(t), 1)} {
		if !errors.Is(err, pipeline.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	}
}
