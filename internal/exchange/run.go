package exchange

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/workers"
)

// A Handler runs a task. A job has no reply.
type Handler func(context.Context, Task) ([]byte, error)

// Runners are goroutines that run tasks for as long as there are any.
type runners struct {
	handler Handler
	// The contexts of tasks, which all have the values of Serve's.
	values   context.Context // never ends
	kept     context.Context // ends when closing must wait no longer
	jobs     context.Context // ends with that, or with Serve's
	serve    context.Context
	hurry    context.CancelFunc
	busy     int // tasks that run
	busyKept int // those of them that no other worker would get
	stopped  bool
	quick    int  // lone calls in a row whose handlers have been quick
	seeking  bool // a runner has been started, and has not yet looked for a task
	alone    bool // the one that runs wants none beside it
}

// A run is a task that has started.
type run struct {
	task
	from  *origin
	ctx   context.Context
	tell  bool          // its asker is to know that before the handler is called
	began time.Duration // since the epoch, if it is a lone call
	reply []byte
	err   error
}

var epoch = time.Now()

// tellWithin is how long a job waits for word of its start to be written. If the job
// kills the process before that, it has used no attempt, and will kill one more.
const tellWithin = time.Second

func (t *task) isAlone() bool { return t.terms != nil && t.terms.care >= careAlone }

func (a *Answerer) isIdle() bool {
	return a.handler != nil && a.busy < a.cfg.Workers && !a.alone && !a.stopped
}

// isQuick reports whether a lone call waits that should take less than waking a goroutine for it.
func (a *Answerer) isQuick() bool {
	return a.quick >= 8 && a.queued == 1 && a.busy == 0 && a.line.n == 1 && !a.seeking && a.isIdle()
}

// staff starts one runner if a task could start. That one starts the next.
func (a *Answerer) staff() {
	if a.watch(); a.seeking || !a.isIdle() {
		return
	}
	if a.front() != nil {
		a.seeking = true
		go a.work(new(run))
	} else if a.line.n == 0 {
		a.reopen()
	}
}

// work ends r, unless that is empty, and then runs tasks. A runner that panics, or calls
// runtime.Goexit, is replaced.
func (a *Answerer) work(r *run) {
	calling := false
	defer func() {
		if calling {
			r.reply, r.err = nil, a.panicked(r, recover())
			go a.work(r)
		}
	}()
	for a.next(r) {
		if r.tell {
			ctx, cancel := context.WithTimeout(r.ctx, tellWithin)
			_ = r.from.Flush(ctx) // the job runs anyway
			cancel()
		}
		task := Task{r.payload, 1, r.from.Peer}
		if a.keeps(r.from) { // the next attempt must not see what this one does to it
			task.Payload = bytes.Clone(r.payload)
		}
		if r.terms != nil {
			if r.reply, r.err = nil, r.ctx.Err(); r.err != nil {
				continue
			}
			task.Attempt += int(r.terms.attempts)
		}
		calling = true
		r.reply, r.err = a.handler(r.ctx, task)
		calling = false
	}
}

// panicked logs the stack, which is not for a peer to see.
func (a *Answerer) panicked(r *run, value any) error {
	r.from.Warn(notice.Panicked, &workers.PanicError{Value: value, Stack: debug.Stack()})
	if value == nil {
		return errors.New("the handler has called runtime.Goexit")
	}
	return fmt.Errorf("panic: %v", value)
}

// next ends r, and makes it the next task if there is one.
func (a *Answerer) next(r *run) bool {
	if r.err != nil && a.keeps(r.from) && a.tryAgain(r) {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	before := r.from
	if before == nil {
		a.seeking = false
	} else {
		a.finish(r)
		a.reopen() // first, or one that always has a task waiting would keep the others out
	}
	if a.serve.Err() != nil {
		a.leave()
	}
	o := a.front()
	if o != nil {
		a.take(o, r)
		a.report(o, r.tell)
	}
	if before != nil && before != o {
		a.report(before, false)
	}
	if a.staff(); a.closing {
		a.settled.Broadcast()
	}
	return o != nil
}

// front returns the origin whose task may start now, if any, which is then first in line.
func (a *Answerer) front() *origin {
	for a.line.n > 0 && a.isIdle() {
		switch o, f := *a.line.at(0), a.favoured; {
		case o.queue.n == 0 || o.clogged:
			a.line.pop().listed = false
		case o.queue.at(0).isAlone() && a.busy > 0:
			return nil
		case f == nil || f == o || a.closing:
			return o
		case f.listed:
			a.line.push(a.line.pop())
		case a.busy == a.cfg.Workers-1:
			return nil
		default:
			return o
		}
	}
	return nil
}

func (a *Answerer) take(o *origin, r *run) {
	r.task, r.from, r.tell = *o.queue.at(0), o, false
	o.queue.pop()
	a.queued, a.bytes, a.busy, a.alone = a.queued-1, a.bytes-overhead-len(r.payload), a.busy+1, r.isAlone()
	if o.started, o.running, o.turn = r.id, o.running+1, a.traffic.Received; a.favoured == o {
		a.favoured = nil
	}
	o.traffic.Received, o.traffic.ReceivedBytes = o.traffic.Received+1, o.traffic.ReceivedBytes+int64(len(r.payload))
	a.traffic.Received, a.traffic.ReceivedBytes = a.traffic.Received+1, a.traffic.ReceivedBytes+int64(len(r.payload))
	if o.queue.n == 0 || a.line.n > 1 {
		a.line.pop().listed = false
		a.list(o)
	}
	if o.gate == trial && a.line.n == 0 && a.isIdle() {
		o.gate = wide
	}
	switch {
	case a.calls && r.terms != nil && !r.terms.deadline.IsZero():
		r.ctx, o.cancels[r.id] = context.WithDeadline(a.values, r.terms.deadline)
	case a.calls:
		r.ctx, o.cancels[r.id] = context.WithCancel(a.values)
	case o.Plain:
		r.ctx, a.busyKept = a.kept, a.busyKept+1
	default:
		r.ctx, r.tell = a.jobs, o.ahead == 0 || r.terms != nil && r.terms.care > careNone
	}
	if r.began = 0; a.calls && a.busy == 1 && a.queued == 0 {
		r.began = time.Since(epoch)
	}
	if o.paused {
		a.throttle(o)
	}
}
