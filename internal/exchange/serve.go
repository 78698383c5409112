package exchange

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/socket"
)

// Serve runs tasks until ctx ends or the answerer is closed, and returns once it has closed.
func (a *Answerer) Serve(ctx context.Context, handler Handler) error {
	if err := a.adopt(ctx, handler); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-a.leaving:
	}
	if err := a.Shutdown(context.Background()); err != nil {
		return errors.Join(err, ctx.Err())
	}
	return ctx.Err()
}

func (a *Answerer) adopt(ctx context.Context, handler Handler) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.closing:
		return socket.ErrClosed
	case a.handler != nil:
		return errors.New("Serve is running already; Config.Workers says how many functions run at once")
	}
	var stopJobs, stopKept context.CancelFunc
	a.handler, a.serve, a.values = handler, ctx, context.WithoutCancel(ctx)
	a.jobs, stopJobs = context.WithCancel(ctx)
	a.kept, stopKept = context.WithCancel(a.values)
	a.hurry = func() { stopJobs(); stopKept() }
	for _, o := range a.lanes {
		a.changed(o)
	}
	return nil
}

// leave starts no more tasks, but for those that nobody else would.
func (a *Answerer) leave() {
	if !a.closing {
		a.closing = true
		close(a.leaving)
		for _, o := range a.lanes {
			a.dismiss(o)
		}
	}
}

func (a *Answerer) dismiss(o *origin) {
	if a.keeps(o) {
		o.HangUp()
		return
	}
	if a.unqueue(o, 0, o.queue.n); !o.Plain {
		a.report(o, true)
		a.header = appendHeader(a.header[:0], kindLeaving, o.started, 0)
		a.put(&o.lane, nil, false)
	}
}

// Shutdown finishes the tasks that have begun and closes the socket. When ctx ends, it cancels them.
func (a *Answerer) Shutdown(ctx context.Context) error {
	return a.closer.Do(ctx, func(ctx context.Context) error {
		a.socket.TurnAway()
		a.mu.Lock()
		a.leave()
		a.awaitTasks(ctx)
		cause := a.stop(ctx)
		a.mu.Unlock()
		a.release(ctx)
		return a.abandon(cause)
	})
}

// awaitTasks also waits for plain producers to end their links, for as long as they send jobs.
func (a *Answerer) awaitTasks(ctx context.Context) {
	for ctx.Err() == nil {
		working := a.busy > 0 || a.queued > 0 && a.handler != nil
		if !working && !a.hasKeptLane() {
			return
		}
		quiet, cancel := context.WithTimeout(ctx, outbox.Grace(a.cfg.StallTimeout))
		err := a.settled.Wait(quiet, &a.mu)
		if cancel(); err != nil && !working && a.busy == 0 {
			return
		}
	}
}

func (a *Answerer) hasKeptLane() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(a.lanes)), a.keeps)
}

var errUnserved = errors.New("the worker was closed without having served")

// stop cancels what still runs, and returns why jobs may be left. It gives those a moment
// to end, and what plain producers have sent a moment to arrive.
func (a *Answerer) stop(ctx context.Context) error {
	cause := errUnserved
	if a.stopped = true; a.handler != nil {
		cause = cmp.Or(context.Cause(ctx), error(socket.ErrClosed))
		a.hurry()
	}
	for _, o := range a.lanes {
		a.throttle(o)
		for _, cancel := range o.cancels {
			cancel()
		}
	}
	a.lingerWhile(await.LastWord, func() bool { return a.busy > 0 })
	a.lingerWhile(time.Second, a.hasKeptLane)
	return cause
}

// lingerWhile counts steps and not time, so that a pause of this process doesn't use the wait up.
func (a *Answerer) lingerWhile(most time.Duration, holds func() bool) {
	const steps = 10
	for range steps {
		step, cancel := context.WithTimeout(context.Background(), most/steps)
		for holds() && a.settled.Wait(step, &a.mu) == nil {
			continue
		}
		cancel()
	}
}

// abandon reports the jobs of plain producers that have not been done.
func (a *Answerer) abandon(cause error) error {
	var left []Task
	a.mu.Lock()
	for range a.busyKept {
		a.ledger.add(nil, cause)
	}
	for a.line.n > 0 {
		for o := a.line.pop(); a.keeps(o) && o.queue.n > 0; {
			left = append(left, Task{Payload: o.queue.pop().payload, Peer: o.Peer})
			a.ledger.add(left[len(left)-1].Payload, cause)
		}
	}
	err := a.ledger.result()
	a.mu.Unlock()
	for _, job := range left {
		a.tellFailed(job, cause)
	}
	return err
}
