//go:build unix

package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pipeline"
)

// The tests in this file have workers in processes of their own, which note each run in a file.
const (
	childURL, childLog = "PIPELINE_TEST_URL", "PIPELINE_TEST_LOG"
	childPatience      = 500 * time.Millisecond
	// The first of these jobs kills its worker, and those after it are slow.
	poison = 1_000_000
)

func init() {
	if url := os.Getenv(childURL); url != "" {
		os.Exit(childWorker(url))
	}
}

func childWorker(url string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	log, logErr := os.OpenFile(os.Getenv(childLog), os.O_APPEND|os.O_WRONLY|os.O_CREATE, 0o600)
	cfg := pipeline.Config{Link: Link(), Workers: 4}
	cfg.StallTimeout = childPatience
	w, err := cfg.NewWorker(ctx, url)
	if err = errors.Join(logErr, err); err == nil {
		err = w.Serve(ctx, func(_ context.Context, job pipeline.Job) error {
			n := number(job)
			if n > poison {
				time.Sleep(100 * time.Millisecond)
			}
			if _, err := fmt.Fprintln(log, n, job.Attempt); err != nil || n != poison {
				return err
			}
			os.Exit(3)
			return nil
		})
	}
	if errors.Is(err, context.Canceled) {
		return 0
	}
	fmt.Fprintln(os.Stderr, err)
	return 1
}

type fleet struct {
	*pipeline.Producer
	log string
}

func newFleet(t *testing.T, cfg pipeline.Config) fleet {
	cfg.StallTimeout = childPatience
	return fleet{producer(t, cfg, URL(t, "tcp")), filepath.Join(t.TempDir(), "runs")}
}

func (f fleet) start(t *testing.T) *Process {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), childURL+"="+f.Addr(), childLog+"="+f.log)
	return Start(t, cmd)
}

func (f fleet) runs(t *testing.T) map[int][]int {
	text, err := os.ReadFile(f.log)
	OK(t, err)
	runs := map[int][]int{}
	for line := range strings.Lines(string(text)) {
		var n, attempt int
		_, err := fmt.Sscan(line, &n, &attempt)
		OK(t, err)
		runs[n] = append(runs[n], attempt)
	}
	return runs
}

func TestWorkersThatAreKilledStoppedAndFrozen(t *testing.T) {
	NeedLinux(t)
	t.Parallel()
	const jobs = 100_000
	f, random := newFleet(t, config(t)), rand.New(rand.NewPCG(16, 0))
	workers := []*Process{f.start(t), f.start(t), f.start(t)}
	var frozen []*Process
	for sent, round := 0, 0; sent < jobs; round++ {
		Eventually(t, "a worker is at it", func() bool { return f.Stats().Waiting < 3000 })
		next := min(jobs, sent+1000+random.IntN(6000))
		send(t, f.Producer, sent, next)
		time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond) // the seeded moment
		i := random.IntN(len(workers))
		switch sent = next; round % 4 {
		case 0:
			workers[i].Kill()
		case 1:
			_ = workers[i].Process.Signal(os.Interrupt) // one that is just starting dies of it
		case 2:
			Freeze(t, workers[i].Process)
			frozen = append(frozen, workers[i])
		case 3:
			if random.IntN(2) == 0 { // the others stay frozen
				Thaw(t, frozen[random.IntN(len(frozen))].Process)
			}
			continue
		}
		workers[i] = f.start(t)
	}
	Eventually(t, "all is done", func() bool { return f.Stats().Waiting == 0 })
	OK(t, f.Close())
	runs := f.runs(t)
	for n := range jobs {
		if len(runs[n]) == 0 {
			t.Fatalf("job %d was never done", n)
		}
	}
	if len(runs) != jobs {
		t.Errorf("%d jobs have run", len(runs))
	}
}

func TestAJobThatKillsItsWorkersTakesNoOtherWithIt(t *testing.T) {
	t.Parallel()
	cfg, failed := config(t), new(tally)
	cfg.Attempts, cfg.OnFailed = 3, failed.onFailed
	f := newFleet(t, cfg)
	send(t, f.Producer, poison+1, poison+4) // they run beside it
	send(t, f.Producer, poison, poison+1)
	send(t, f.Producer, 0, 500)
	for range cfg.Attempts {
		f.start(t).Exits(t, 3)
	}
	f.start(t)
	Eventually(t, "all has ended", func() bool { return f.Stats().Waiting == 0 })
	OK(t, f.Close())
	runs := f.runs(t)
	if fmt.Sprint(runs[poison]) != "[1 2 3]" || failed.count() != 1 || failed.of(poison) != "[3]" || len(runs) != 504 {
		t.Errorf("it has run as %v among %d, and OnFailed has had %v", runs[poison], len(runs), failed.runs)
	}
}

func TestAJobThatMustRunAloneWaitsForTheOthers(t *testing.T) {
	t.Parallel()
	cfg, done, release := config(t), new(tally), make(chan struct{})
	cfg.Attempts, cfg.Workers = 2, 2
	f := newFleet(t, cfg)
	w, _ := worker(t, cfg, f.Addr(), func(ctx context.Context, job pipeline.Job) error {
		if number(job) != poison {
			<-release
		}
		return done.do(ctx, job)
	})
	send(t, f.Producer, 0, 2)
	Eventually(t, "it is full", func() bool { return w.Stats().Received == 2 })
	send(t, f.Producer, poison, poison+1)
	f.start(t).Exits(t, 3)
	release <- struct{}{}
	Eventually(t, "it waits there", func() bool { return done.count() > 1 || f.Stats().Sent == 1 && w.Stats().Peers[0].Lag == 2 })
	if time.Sleep(100 * time.Millisecond); done.count() > 1 { // the span in which it would start
		t.Error("it has run beside another")
	}
	close(release)
	if OK(t, f.Close()); done.of(poison) != "[2]" {
		t.Errorf("its attempts: %s", done.of(poison))
	}
}

func TestJobsThatAFrozenWorkerNeverStartedUseNoAttempt(t *testing.T) {
	NeedLinux(t)
	t.Parallel()
	cfg, done := config(t), new(tally)
	cfg.Attempts = 1
	f := newFleet(t, cfg)
	frozen := f.start(t)
	send(t, f.Producer, 1000, 1001)
	Eventually(t, "it serves", func() bool { return f.Stats().Sent == 1 })
	Freeze(t, frozen.Process)
	send(t, f.Producer, 0, 100)
	w, _ := worker(t, cfg, f.Addr(), done.do)
	Eventually(t, "the other serves", func() bool { return w.Stats().Received > 0 }) // Close would wait only childPatience for that
	OK(t, f.Close())
	done.once(t, 100)
}
