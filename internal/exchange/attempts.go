package exchange

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/transport"
)

// This file has what becomes of a job that fails, or whose worker dies.

// A history is kept only for such a job.
type history struct {
	attempts, deaths int
	care             int64
	failures         []failedAt
	first, last      time.Time // of its failures
	wary             bool      // a worker that came after the first has failed it too
}

type failedAt struct {
	lane *target[history]
	done int64 // how many jobs the worker had done by then
}

// firstPause is what a job waits after a failure. It doubles with each of the first few.
const firstPause = 50 * time.Millisecond

func pauseAfter(attempts int) time.Duration { return firstPause << min(attempts-1, 6) }

func historyOf(t *ticket[history]) *history {
	if t.more == nil {
		t.more = new(history)
	}
	return t.more
}

// charge uses up one of a job's attempts.
func (p *Producer) charge(l *target[history], t *ticket[history], err error) {
	h := historyOf(t)
	p.buffered += overhead + len(t.payload)
	if tried, sound := h.judge(l); !tried || sound { // a job counts once, however often it comes back
		l.failing++
	}
	if h.attempts++; h.attempts >= p.cfg.Attempts {
		if p.cfg.OnFailed == nil {
			p.ledger.add(t.payload, err)
			p.warn(&l.lane, notice.JobFailed, err)
		}
		p.fail(Task{t.payload, h.attempts, l.Peer}, err)
		return
	}
	// A job that kills its worker would use up the attempts of those beside it.
	if h.deaths > 1 || h.deaths > 0 && h.attempts == p.cfg.Attempts-1 {
		h.care = careAlone
	}
	h.failures = append(slices.DeleteFunc(h.failures, func(f failedAt) bool { return f.lane == l }), failedAt{l, l.traffic.Sent})
	h.last = time.Now()
	h.first = cmp.Or(h.first, h.last)
	h.wary = h.wary || l.since.After(h.first)
	p.setAside(t)
}

// setAside makes a job wait until it suits a worker.
func (p *Producer) setAside(t *ticket[history]) {
	p.rest(len(t.payload))
	if p.retries = append(p.retries, *t); p.timer == nil {
		p.timer = time.AfterFunc(0, p.retry)
	}
}

// rest takes bytes out of the send buffer, or puts them back. A few large jobs would
// otherwise fill it during their pauses, while the workers are idle.
func (p *Producer) rest(bytes int) { p.buffered, p.resting = p.buffered-bytes, p.resting+bytes }

// orphan charges the jobs that a dead worker is known to have started. It may have started
// others too, so their next start is told at once.
func (p *Producer) orphan(l *target[history], cause error) {
	if l.Plain && l.Intact() {
		p.conclude(l, 0, l.last, nil, nil)
	} else if !l.Plain && cause != nil {
		for i := range l.held.n {
			h := historyOf(l.held.at(i))
			if h.care = max(h.care, careTell); l.held.at(i).id <= l.started {
				h.deaths++
			}
		}
		p.conclude(l, 0, l.started, nil, fmt.Errorf("the worker at %v is gone: %w", l.Peer, cause))
	}
	p.takeBack(l, 0, l.last)
}

func (p *Producer) retry() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.lanes {
		p.offer(l)
	}
	if p.stir(); len(p.retries) > 0 {
		p.timer.Reset(firstPause / 2)
	} else {
		p.timer = nil
	}
}

// offer gives a worker the failed jobs that suit it, before any new ones.
func (p *Producer) offer(l *target[history]) {
	if len(p.retries) == 0 || !p.hasRoom(l) {
		return
	}
	retries, now := p.retries, time.Now()
	p.retries = nil // a job that is too large for the worker comes back at once
	retries = slices.DeleteFunc(retries, func(t ticket[history]) bool {
		if !p.hasRoom(l) || !p.suits(l, &t, now) {
			return false
		}
		p.rest(-len(t.payload))
		p.assign(l, t.payload, t.more)
		return true
	})
	p.retries = append(retries, p.retries...)
}

// suits reports whether a worker is to have a failed job now. One that fails everything, or
// crashes in a loop, would use up all attempts while the sound ones are busy. So while a sound
// one has yet to try, a worker that has done nothing since gets only a sample now and then,
// which shows when it has recovered. The last attempt waits for the most promising worker.
func (p *Producer) suits(l *target[history], t *ticket[history], now time.Time) bool {
	h := t.more
	tried, sound := h.judge(l)
	switch waited := now.Sub(h.last); {
	case (tried || h.attempts > 1) && waited < pauseAfter(h.attempts):
		return false
	case h.care == careAlone && l.held.n > 0 && waited < p.cfg.StallTimeout: // after that, a worker runs empty for it
		return false
	case h.attempts == p.cfg.Attempts-1:
		return !p.hasBetter(l, t)
	case sound || !p.hasSound(h):
		return true
	case tried && now.Before(l.sampleAt):
		return false
	case tried:
		l.samples++
		l.sampleAt = now.Add(pauseAfter(l.samples))
	}
	return true
}

// judge reports whether a worker has failed the job, and whether there is no reason to doubt it:
// it has done a job since, or it has not tried and is not one more newcomer that has done none.
func (h *history) judge(l *target[history]) (tried, sound bool) {
	for _, f := range h.failures {
		if f.lane == l {
			return true, f.done < l.traffic.Sent
		}
	}
	return false, !h.wary || l.traffic.Sent > 0 || l.since.Before(h.first)
}

func (p *Producer) hasSound(h *history) bool {
	for _, l := range p.lanes {
		if tried, sound := h.judge(l); l.serving && sound && !tried {
			return true
		}
	}
	return false
}

// promise ranks a worker by how likely it is to do a job that others have failed.
func promise(l *target[history], t *ticket[history]) int {
	switch tried, sound := t.more.judge(l); {
	case len(t.payload) > l.MaxSize:
		return -1
	case tried && !sound:
		return 0
	case l.failing > min(l.traffic.Sent, 1): // one failure after a success may be the job's fault
		return 1
	case l.traffic.Sent > 0:
		return 6
	}
	// Without a record, it counts that it is no restart, and then that it is at work.
	rank := 2 + min(l.held.n, 1)
	if l.since.Before(t.more.first) {
		rank += 2
	}
	return rank
}

// hasBetter reports whether a more promising worker than l has yet to try a job, or is large enough for it when l is not.
func (p *Producer) hasBetter(l *target[history], t *ticket[history]) bool {
	rank := promise(l, t)
	for _, other := range p.lanes {
		if tried, _ := t.more.judge(other); other.serving && (!tried || rank < 0) && promise(other, t) > rank {
			return true
		}
	}
	return false
}

type failure struct {
	job Task
	err error
}

// fail ends a job that no lane holds. It counts as waiting until OnFailed has had it.
func (p *Producer) fail(job Task, err error) {
	if p.cfg.OnFailed == nil {
		p.writeOff(job)
	} else if p.failed.push(failure{job, err}); p.failed.n == 1 {
		p.helpers.Go(p.tellFailed)
	}
}

func (p *Producer) tellFailed() {
	p.mu.Lock()
	for p.failed.n > 0 {
		f := *p.failed.at(0)
		p.mu.Unlock()
		p.cfg.OnFailed(f.job, f.err)
		p.mu.Lock()
		p.writeOff(p.failed.pop().job)
		p.stir()
	}
	p.mu.Unlock()
}

func (p *Producer) writeOff(job Task) {
	book(&p.traffic, len(job.Payload), false)
	p.buffered -= overhead + len(job.Payload)
}

// A ledger has the jobs that Close reports as lost.
type ledger transport.LossError

func (l *ledger) add(payload []byte, cause error) {
	l.Messages, l.Bytes, l.Cause = l.Messages+1, l.Bytes+int64(len(payload)), cmp.Or(l.Cause, cause)
}

func (l ledger) result() error {
	if l.Cause == nil {
		return nil
	}
	return (*transport.LossError)(&l)
}
