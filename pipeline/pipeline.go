// Package pipeline hands jobs to workers, and sees to it that each is done.
//
// A [Producer] keeps a job until a [Worker]'s function has returned nil for it. A job that
// fails, or whose worker dies, goes to another, so a job is done at least once. A peer can
// also be a PUSH or PULL socket of nanomsg, nng or mangos, with weaker guarantees. URLs are
// tcp://, ipc://, tls+tcp://, ws://, wss:// or inproc://.
package pipeline

import (
	"cmp"
	"context"
	"runtime"

	"github.com/mangrove-sp/mangrove/internal/exchange"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// Types that pipeline shares with the other patterns.
type (
	// Link holds TLS, limits, timeouts and logging.
	Link = transport.Link
	// Peer is the other end of a link.
	Peer = transport.Peer
	// Event is a connect, a disconnect or a failed attempt.
	Event = transport.Event
	// Stats are a socket's figures.
	Stats = transport.Stats
	// LossError says how many jobs were not done, and why the first was not.
	LossError = transport.LossError
	// RemoteError is the error of a worker's function, as its producer gets it.
	RemoteError = transport.RemoteError
)

// Errors to test with [errors.Is].
var (
	// ErrClosed comes from any call after Close.
	ErrClosed error = socket.ErrClosed
	// ErrTooLarge reports a job over Link.MaxSize.
	ErrTooLarge = wire.ErrTooLarge
	// ErrLost comes from Close; see [LossError].
	ErrLost = transport.ErrLost
)

// A Job is one piece of work. Its payload is yours to keep.
type Job struct {
	Payload []byte
	Attempt int   // from 1
	Peer    *Peer // for a worker the producer; in a producer's OnFailed the last worker, if any
}

// Config makes producers and workers. Its zero value works, and one value can serve both.
type Config struct {
	Link

	// Reverse makes the worker listen and the producer dial.
	Reverse bool
	// Workers is how many jobs a worker runs at once. The default is GOMAXPROCS.
	Workers int
	// Attempts is how often a job may fail, or its worker die. The default is 5. The producer
	// counts them, unless it is a plain peer: then the worker tries again by itself.
	Attempts int
	// OnFailed gets each job that has used up its attempts, which then is no loss to Close.
	// It also gets those that Close gives up. There is one call at a time, and it must not
	// call this socket's Send or Close.
	OnFailed func(Job, error)
}

func (c Config) exchange(url string, listen bool) exchange.Config {
	cfg := exchange.Config{Link: c.Link, URL: url, Listen: listen, Workers: cmp.Or(c.Workers, runtime.GOMAXPROCS(0)), Attempts: c.Attempts}
	if c.OnFailed != nil {
		cfg.OnFailed = func(t exchange.Task, err error) { c.OnFailed(Job(t), err) }
	}
	return cfg
}

// A Producer deals jobs to its workers, the faster of which get more. All its methods may be
// called concurrently.
type Producer struct {
	transport.Endpoints
	jobs *exchange.Producer
}

// NewProducer returns a producer with default settings that listens on url.
func NewProducer(ctx context.Context, url string) (*Producer, error) {
	return Config{}.NewProducer(ctx, url)
}

// NewProducer returns a producer that listens on url, or dials it under Reverse. With an
// empty url it has no endpoint yet. The context bounds only this call.
func (c Config) NewProducer(ctx context.Context, url string) (*Producer, error) {
	jobs, err := exchange.NewProducer(ctx, c.exchange(url, !c.Reverse))
	if err != nil {
		return nil, err
	}
	return &Producer{jobs, jobs}, nil
}

// Send copies a job into the send buffer, where it waits for a worker that has room. While
// the buffer is full Send waits, until ctx ends. An error means that the job was not accepted.
func (p *Producer) Send(ctx context.Context, payload []byte) error { return p.jobs.Send(ctx, payload) }

// WaitWorkers waits until n workers are connected.
func (p *Producer) WaitWorkers(ctx context.Context, n int) error { return p.jobs.WaitPeers(ctx, n) }

// Close waits until every job is done, however long a worker takes, and releases everything.
// It gives up once there has been no worker for StallTimeout. It returns [ErrLost] for the
// jobs that it gives up, and for those that have failed with no OnFailed. Further calls
// return the same result.
func (p *Producer) Close() error { return p.Shutdown(context.Background()) }

// Shutdown is Close with a bound of your own: when ctx ends, it gives up the jobs that are left.
// It still waits for OnFailed to have had them.
func (p *Producer) Shutdown(ctx context.Context) error { return p.jobs.Shutdown(ctx) }

// A Worker runs the jobs of its producers. All its methods may be called concurrently.
type Worker struct {
	transport.Endpoints
	jobs *exchange.Answerer
}

// NewWorker returns a worker with default settings that dials url.
func NewWorker(ctx context.Context, url string) (*Worker, error) { return Config{}.NewWorker(ctx, url) }

// NewWorker returns a worker that dials url in the background, or listens on it under
// Reverse. With an empty url it has no endpoint yet. The context bounds only this call.
func (c Config) NewWorker(ctx context.Context, url string) (*Worker, error) {
	jobs, err := exchange.NewAnswerer(ctx, c.exchange(url, c.Reverse), socket.Pull)
	if err != nil {
		return nil, err
	}
	return &Worker{jobs, jobs}, nil
}

// Serve calls f for each job, on up to Config.Workers goroutines. The job is done if f
// returns nil, and has failed after an error or a panic.
//
// When ctx ends, so do the contexts of the running jobs, and one that then returns an error
// goes to another worker with no attempt used. Serve waits for them, closes the worker and
// returns ctx's error. After a Close from elsewhere it returns what that does.
func (w *Worker) Serve(ctx context.Context, f func(context.Context, Job) error) error {
	return w.jobs.Serve(ctx, func(ctx context.Context, t exchange.Task) ([]byte, error) { return nil, f(ctx, Job(t)) })
}

// Close gives back the jobs that have not begun, lets the others finish, and releases
// everything. So it must not be called from a job. A plain producer takes nothing back: its
// jobs are all run first, and Close returns [ErrLost] for any that were not done.
func (w *Worker) Close() error { return w.Shutdown(context.Background()) }

// Shutdown is Close with a bound of your own: when ctx ends, it cancels the running jobs. It gives
// those of a plain producer up to a second to arrive, so that it can report them.
func (w *Worker) Shutdown(ctx context.Context) error { return w.jobs.Shutdown(ctx) }
