package pipeline_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pipeline"
)

// busyWorker joins a producer, and takes one job that lasts until release is called.
func busyWorker(t *testing.T, cfg pipeline.Config, p *pipeline.Producer, done *tally) (release func()) {
	released := make(chan struct{})
	cfg.Workers = 1
	w, _ := worker(t, cfg, p.Addr(), func(ctx context.Context, job pipeline.Job) error {
		<-released
		return done.do(ctx, job)
	})
	send(t, p, 0, 1)
	Eventually(t, "it is busy", func() bool { return w.Stats().Received == 1 })
	return sync.OnceFunc(func() { close(released) })
}

func TestAWorkerThatHasRecoveredGetsItsJobsBack(t *testing.T) {
	t.Parallel()
	p, done := producer(t, config(t), URL(t, "tcp")), new(tally)
	release := busyWorker(t, config(t), p, done)
	worker(t, config(t), p.Addr(), func(ctx context.Context, job pipeline.Job) error {
		if job.Attempt == 1 {
			return errBoom
		}
		return done.do(ctx, job)
	})
	send(t, p, 1, 200)
	Eventually(t, "it has done them all", func() bool { return done.count() == 199 })
	release()
	OK(t, p.Close())
}

// restartBroken lets one broken worker after another fail a job, and gives the last of them
// the time to take its last attempt.
func restartBroken(t *testing.T, cfg pipeline.Config, p *pipeline.Producer) {
	for range cfg.Attempts - 1 {
		var failed atomic.Bool
		_, stop := worker(t, cfg, p.Addr(), func(ctx context.Context, _ pipeline.Job) error {
			if failed.Swap(true) { // the job has come back before the worker is stopped
				<-ctx.Done()
			}
			return errBoom
		})
		Eventually(t, "it has failed the job", func() bool { s := p.Stats().Peers; return s[len(s)-1].Lost > 0 && failed.Load() })
		_ = stop()
	}
	worker(t, cfg, p.Addr(), func(context.Context, pipeline.Job) error { return errBoom })
	time.Sleep(400 * time.Millisecond) // longer than any pause before the last attempt
}

func TestWorkersThatComeAndFailCostNoJob(t *testing.T) {
	t.Parallel()
	cfg, done := config(t), new(tally)
	cfg.Attempts = 3
	p := producer(t, cfg, URL(t, "tcp"))
	release := busyWorker(t, cfg, p, done)
	send(t, p, 1, 2)
	restartBroken(t, cfg, p)
	release()
	if OK(t, p.Close()); done.of(1) != "[3]" {
		t.Errorf("it was done at the attempts %s", done.of(1))
	}
}

func TestTheLastAttemptIsKeptForAHealthyWorker(t *testing.T) {
	t.Parallel()
	broken := func(context.Context, pipeline.Job) error { return errBoom }
	failures := func(p *pipeline.Producer) (n int64) {
		for _, peer := range p.Stats().Peers {
			n += peer.Lost
		}
		return n
	}
	for name, trouble := range map[string]func(*testing.T, *pipeline.Producer){
		"from one that is restarted": func(t *testing.T, p *pipeline.Producer) {
			w, _ := worker(t, config(t), p.Addr(), broken)
			send(t, p, 1, 2)
			Eventually(t, "it has failed four times", func() bool { return failures(p) == 4 })
			OK(t, w.Close())
			worker(t, config(t), p.Addr(), broken)
			OK(t, p.WaitWorkers(Context(t), 2))
		},
		"from more than there are attempts": func(t *testing.T, p *pipeline.Producer) {
			for range 8 {
				worker(t, config(t), p.Addr(), broken)
			}
			OK(t, p.WaitWorkers(Context(t), 9))
			send(t, p, 1, 21)
			Eventually(t, "each job has failed a few times", func() bool { return failures(p) >= 4*20 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, done := producer(t, config(t), URL(t, "tcp")), new(tally)
			release := busyWorker(t, config(t), p, done)
			defer release()
			trouble(t, p)
			time.Sleep(time.Second) // longer than the pause before the last attempt
			release()
			OK(t, p.Close())
		})
	}
}

func TestOneBadJobDoesNotCostAWorkerItsRecord(t *testing.T) {
	t.Parallel()
	const good, bad, long, next = 0, 1, 2, 3
	cfg, done, failed := config(t), new(tally), new(tally)
	cfg.Attempts, cfg.Workers, cfg.OnFailed = 3, 1, failed.onFailed
	p, released := producer(t, cfg, URL(t, "tcp")), make(chan struct{})
	worker(t, cfg, p.Addr(), func(ctx context.Context, job pipeline.Job) error {
		switch number(job) {
		case good:
			time.Sleep(50 * time.Millisecond) // so that it is sent none ahead
		case bad:
			time.Sleep(50 * time.Millisecond)
			return errBoom
		case long:
			_ = done.do(ctx, job)
			<-released
		}
		return done.do(ctx, job)
	})
	send(t, p, good, bad+1)
	Eventually(t, "the bad job has failed", func() bool { return failed.count() == 1 })
	send(t, p, long, next+1)
	Eventually(t, "it is busy", func() bool { return done.of(long) == "[1]" })
	restartBroken(t, cfg, p)
	close(released)
	if OK(t, p.Close()); done.of(next) != "[3]" {
		t.Errorf("it was done at the attempts %s, and given up at %s", done.of(next), failed.of(next))
	}
}

func TestALastAttemptThatIsGivenBackIsStillKept(t *testing.T) {
	t.Parallel()
	cfg, done := config(t), new(tally)
	cfg.Attempts, cfg.Workers = 2, 1
	p, other, released := producer(t, cfg, URL(t, "tcp")), producer(t, cfg, URL(t, "tcp")), make(chan struct{})
	failing := make(chan struct{})
	broken, _ := worker(t, cfg, p.Addr(), func(context.Context, pipeline.Job) error { <-failing; return errBoom })
	send(t, p, 1, 2)
	Eventually(t, "the broken worker has the job", func() bool { return broken.Stats().Received == 1 })
	w, _ := worker(t, cfg, other.Addr(), func(ctx context.Context, job pipeline.Job) error {
		if number(job) == 0 {
			<-released
		}
		return done.do(ctx, job)
	})
	OK(t, w.Dial(Context(t), p.Addr()))
	send(t, p, 2, 3)
	Eventually(t, "the healthy one serves", func() bool { return p.Stats().Sent == 1 })
	send(t, other, 0, 1)
	Eventually(t, "it is busy elsewhere", func() bool { return w.Stats().Received == 2 })
	close(failing)
	time.Sleep(500 * time.Millisecond) // longer than it keeps a job that waits
	close(released)
	OK(t, p.Close())
}

func TestALastAttemptIsNotKeptForAWorkerThatItDoesNotFit(t *testing.T) {
	t.Parallel()
	cfg, done := config(t), new(tally)
	cfg.Attempts = 2
	p, failing := producer(t, cfg, URL(t, "tcp")), make(chan struct{})
	large, _ := worker(t, cfg, p.Addr(), func(ctx context.Context, job pipeline.Job) error {
		if <-failing; job.Attempt == 1 && number(job) == 0 {
			return errBoom
		}
		return done.do(ctx, job)
	})
	OK(t, p.Send(Context(t), Payload(0, 5000)))
	Eventually(t, "the large worker has the job", func() bool { return large.Stats().Received == 1 })
	cfg.MaxSize = 1000
	worker(t, cfg, p.Addr(), done.do)
	send(t, p, 1, 1000)
	Eventually(t, "the small one has a record", func() bool { return p.Stats().Sent > 0 })
	close(failing)
	OK(t, p.Close())
}

func TestAFailedJobPauses(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.Attempts = 4
	p, began := producer(t, cfg, URL(t, "tcp")), time.Now()
	for range cfg.Attempts {
		worker(t, cfg, p.Addr(), func(context.Context, pipeline.Job) error { return errBoom })
	}
	send(t, p, 0, 1)
	if lost(t, p.Close(), 1); time.Since(began) < 300*time.Millisecond {
		t.Errorf("all attempts have gone in %v", time.Since(began))
	}
}

// A near one would win every race, and a distant one is allowed to keep jobs waiting at the worker.
func TestProducersTakeTurnsHoweverFar(t *testing.T) {
	t.Parallel()
	for _, roundTrip := range []time.Duration{0, 300 * time.Millisecond} {
		t.Run(roundTrip.String(), func(t *testing.T) { takeTurns(t, roundTrip) })
	}
}

func takeTurns(t *testing.T, roundTrip time.Duration) {
	t.Parallel()
	cfg, distant := config(t), config(t)
	cfg.Workers, distant.Accept = 1, func(*pipeline.Peer) error { time.Sleep(roundTrip); return nil } // the handshake measures it
	near, far := producer(t, cfg, URL(t, "inproc")), producer(t, distant, URL(t, "tcp"))
	var turns [2]atomic.Int32
	sent, most := make(chan struct{}), new(atomic.Int32)
	w, _ := worker(t, cfg, near.Addr(), func(ctx context.Context, job pipeline.Job) error {
		select {
		case <-sent:
		case <-ctx.Done():
		}
		time.Sleep(80 * time.Millisecond)
		if ours := number(job) / 100; turns[ours].Add(1) == 5 && turns[1-ours].Load() >= 5 {
			most.Store(turns[1-ours].Load())
		}
		return nil
	})
	OK(t, w.Dial(Context(t), NewProxy(t, far.Addr(), 0).URL))
	OK(t, errors.Join(near.WaitWorkers(Context(t), 1), far.WaitWorkers(Context(t), 1)))
	send(t, near, 0, 100)
	send(t, far, 100, 200)
	close(sent)
	Eventually(t, "both have had five turns", func() bool { return most.Load() > 0 })
	if most.Load() > 20 {
		t.Errorf("one has had %d meanwhile", most.Load())
	}
}

func TestAWorkerHoldsNoMoreThanResumeBytes(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.Workers, cfg.ResumeBytes = 10, 3*24
	p := producer(t, cfg, URL(t, "tcp"))
	w, _ := worker(t, cfg, p.Addr(), func(ctx context.Context, _ pipeline.Job) error { <-ctx.Done(); return ctx.Err() })
	send(t, p, 0, 10)
	Eventually(t, "three run", func() bool { return w.Stats().Received >= 3 })
	if lag := p.Stats().Peers[0].Lag; lag != 3 {
		t.Errorf("it holds %d", lag)
	}
}

func TestAClosingWorkerWaitsToReportItsJob(t *testing.T) {
	t.Parallel()
	var away atomic.Bool
	cfg, done := config(t), new(tally)
	cfg.Accept = func(*pipeline.Peer) error { return map[bool]error{true: errBoom}[away.Load()] }
	p := producer(t, cfg, URL(t, "tcp"))
	proxy := NewProxy(t, p.Addr(), 0)
	w, _ := worker(t, cfg, proxy.URL, func(ctx context.Context, job pipeline.Job) error {
		away.Store(true)
		proxy.HangUp()
		time.AfterFunc(2500*time.Millisecond, func() { away.Store(false) })
		return done.do(ctx, job)
	})
	send(t, p, 0, 1)
	Eventually(t, "it has run", func() bool { return done.count() == 1 })
	OK(t, errors.Join(w.Close(), p.Close()))
}
