package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"go.uber.org/goleak"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pipeline"
)

func TestMain(m *testing.M) {
	Overlap(Lighter(8))
	goleak.VerifyTestMain(m)
}

func config(t *testing.T) pipeline.Config { return pipeline.Config{Link: LinkFor(t)} }

func producer(t *testing.T, cfg pipeline.Config, url string) *pipeline.Producer {
	t.Helper()
	p, err := cfg.NewProducer(Context(t), url)
	OK(t, err)
	t.Cleanup(func() { _ = p.Shutdown(t.Context()) }) // the context has ended, so it doesn't wait
	return p
}

type handler = func(context.Context, pipeline.Job) error

// worker serves until stop is called, which returns what Serve does.
func worker(t *testing.T, cfg pipeline.Config, url string, f handler) (w *pipeline.Worker, stop func() error) {
	t.Helper()
	w, err := cfg.NewWorker(Context(t), url)
	OK(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- w.Serve(ctx, f) }()
	stop = sync.OnceValue(func() error { cancel(); return <-served })
	t.Cleanup(func() { _, _ = w.Shutdown(t.Context()), stop() })
	return w, stop
}

// isClosing reports whether a worker that serves has begun to close, and so starts no more jobs.
func isClosing(w *pipeline.Worker) bool {
	return errors.Is(w.Serve(context.Background(), nil), pipeline.ErrClosed)
}

func send(t *testing.T, p *pipeline.Producer, from, to int) {
	t.Helper()
	ctx := Context(t)
	for n := from; n < to; n++ {
		OK(t, p.Send(ctx, Payload(n, 24)))
	}
}

func number(job pipeline.Job) int {
	n, err := Number(job.Payload)
	if err != nil {
		return -1
	}
	return n
}

// A tally has the Attempt of each run of each job.
type tally struct {
	mu   sync.Mutex
	runs map[int][]int
}

func (y *tally) do(_ context.Context, job pipeline.Job) error {
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.runs == nil {
		y.runs = map[int][]int{}
	}
	y.runs[number(job)] = append(y.runs[number(job)], job.Attempt)
	return nil
}

func (y *tally) onFailed(job pipeline.Job, _ error) { _ = y.do(context.Background(), job) }

func (y *tally) count() int {
	y.mu.Lock()
	defer y.mu.Unlock()
	return len(y.runs)
}

func (y *tally) of(n int) string {
	y.mu.Lock()
	defer y.mu.Unlock()
	return fmt.Sprint(y.runs[n])
}

// once fails the test unless just these jobs have run, each once and at its first attempt.
func (y *tally) once(t *testing.T, jobs int) {
	t.Helper()
	for n := range jobs {
		if got := y.of(n); got != "[1]" {
			t.Fatalf("job %d has run with the attempts %s", n, got)
		}
	}
	if y.count() != jobs {
		t.Fatalf("%d jobs have run, want %d", y.count(), jobs)
	}
}

func lost(t *testing.T, err error, jobs int64, words ...string) {
	t.Helper()
	if loss, ok := errors.AsType[*pipeline.LossError](err); !ok || loss.Messages != jobs || !errors.Is(err, pipeline.ErrLost) {
		t.Fatalf("got %v, want a loss of %d", err, jobs)
	}
	Mentions(t, err, words...)
}

var errBoom = errors.New("boom")
