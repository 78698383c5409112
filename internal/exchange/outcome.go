package exchange

import (
	"fmt"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/notice"
)

// This file has what an answerer does with a task that has ended.

func (a *Answerer) finish(r *run) {
	o := r.from
	a.busy, a.alone, o.running = a.busy-1, false, o.running-1
	o.finished, o.lapBytes = o.finished+1, o.lapBytes+len(r.payload)
	switch {
	case a.calls:
		a.answer(r)
	case o.Plain:
		if a.busyKept--; r.err != nil && (a.cfg.OnFailed == nil || a.kept.Err() != nil) {
			a.ledger.add(r.payload, r.err)
			a.warn(&o.lane, notice.JobFailed, r.err)
		}
	case r.err == nil:
		o.noteDone(r.id)
	case a.jobs.Err() != nil:
		a.leave() // first, so that the job doesn't come straight back
		a.giveBack(o, r.id, r.id)
	default:
		a.refuse(r)
	}
}

func (a *Answerer) answer(r *run) {
	o := r.from
	if lone := r.began != 0; lone && time.Since(epoch)-r.began < await.AnswerWithin {
		a.quick++
	} else if lone {
		a.quick = 0
	}
	o.cancels[r.id]()
	if delete(o.cancels, r.id); r.err == nil && len(r.reply) > o.MaxSize {
		r.err = fmt.Errorf("the reply: %w", check(r.reply, o.MaxSize))
	}
	switch {
	case r.err == nil && o.Plain:
		a.header = append(a.header[:0], r.terms.trace...)
		a.put(&o.lane, r.reply, a.queued == 0 && a.busy == 0)
	case r.err == nil:
		a.header = appendHeader(a.header[:0], kindReply, r.id, 0)
		a.put(&o.lane, r.reply, a.queued == 0 && a.busy == 0)
	case a.kept.Err() != nil: // it was cut short, so the outcome is unknown
	case !o.Plain:
		a.refuse(r)
	case o.linked:
		a.warn(&o.lane, notice.Unanswered, r.err)
	}
	o.Owed.Store(o.puts)
	a.throttle(o)
}

// refuse tells the asker a task's error.
func (a *Answerer) refuse(r *run) {
	text := fmt.Sprint(r.err) // which survives a nil pointer in an error
	a.header = appendHeader(a.header[:0], kindFailure, r.id, 0)
	a.put(&r.from.lane, []byte(text[:min(len(text), max(r.from.MaxSize, 200))]), false)
}

// tryAgain gives a plain producer's job the attempts that a tracked one would. It is called
// without the lock, and reports whether r is to run again.
func (a *Answerer) tryAgain(r *run) bool {
	attempts := 1
	if r.terms != nil {
		attempts += int(r.terms.attempts)
	}
	if attempts < a.cfg.Attempts && await.Pause(a.kept, pauseAfter(attempts)) == nil {
		r.terms = &terms{attempts: int64(attempts)}
		return true
	}
	a.tellFailed(Task{r.payload, attempts, r.from.Peer}, r.err)
	return false
}

func (a *Answerer) tellFailed(job Task, err error) {
	if a.cfg.OnFailed != nil {
		a.onFailed.Lock()
		defer a.onFailed.Unlock()
		a.cfg.OnFailed(job, err)
	}
}
