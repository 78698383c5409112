package exchange

import (
	"cmp"
	"slices"
	"time"
)

// This file decides how many tasks each asker may have here, and tells it what is done.
// That is one for each runner, and as many more as are finished within the horizon. So a
// fast answerer never waits for the network, and a slow one has only what it runs.

const (
	// What waits ahead is bounded in both ways.
	mostAhead, bytesAhead = 16 << 10, 4 << 20
	// Tasks that have waited this many horizons are given back.
	staleAfter = 4
	tickEvery  = 10 * time.Millisecond
)

type gate uint8

const (
	wide  gate = iota
	shut       // it has had tasks back for lack of room, and gets no window until there is some
	trial      // it may have one more than it has running
)

// A window is an origin's allowance, and what it has yet to be told.
type window struct {
	gate    gate
	horizon time.Duration
	ahead   int

	lap                time.Time
	finished, lapBytes int // since then

	markID int64 // the newest task at markAt
	markAt time.Time

	done        []byte // stretches of jobs, before the present one
	first, upTo int64
	untold      int
	toldWindow  int
	toldStarted int64
}

// measure follows the rate at which the origin's tasks end.
func (w *window) measure(now time.Time, runners int) {
	elapsed := now.Sub(w.lap)
	if w.finished == 0 {
		return
	}
	most := min(mostAhead, bytesAhead/(overhead+w.lapBytes/w.finished))
	if elapsed >= w.horizon {
		w.ahead = min(most, int(int64(w.finished)*int64(w.horizon)/int64(elapsed)))
		w.lap, w.finished, w.lapBytes = now, 0, 0
	} else if more := w.finished - runners; more > 2*w.ahead { // one round may have ended together, however long it took
		w.ahead = min(most, more)
	}
}

// noteDone adds a job to the next report.
func (w *window) noteDone(id int64) {
	if id != w.upTo+1 || w.first == 0 {
		w.closeStretch()
		w.first = id
	}
	w.upTo = id
	w.untold++
}

func (w *window) closeStretch() {
	if w.first != 0 {
		w.done, w.first = appendPair(w.done, w.first, w.upTo), 0
	}
}

func (a *Answerer) allowance(o *origin) int {
	switch {
	case a.handler == nil, a.closing, o.gate == shut:
		return 0
	case o.gate == trial && o.ahead == 0:
		return min(o.running+1, a.cfg.Workers)
	}
	return a.cfg.Workers + o.ahead
}

// report tells a tracked asker any news. Unless it is urgent, news of jobs gathers while more of them wait.
func (a *Answerer) report(o *origin, urgent bool) {
	if o.Plain || !urgent && o.queue.n > 0 && o.untold <= o.ahead/4 && len(o.done) < min(o.MaxSize, 4<<10) && o.toldWindow > 0 {
		return
	}
	o.measure(time.Now(), a.cfg.Workers)
	if allowed := a.allowance(o); allowed != o.toldWindow || o.untold > 0 || !a.calls && o.started != o.toldStarted {
		o.closeStretch()
		a.header = appendHeader(a.header[:0], kindReport, int64(allowed), o.started)
		if a.put(&o.lane, o.done, !a.calls); o.untold > 0 {
			o.Owed.Store(o.puts)
		}
		o.done, o.untold, o.toldWindow, o.toldStarted = o.done[:0], 0, allowed, o.started
	}
}

func (a *Answerer) shutOut(o *origin) {
	if o.gate != shut {
		o.gate, o.ahead, a.shut = shut, 0, append(a.shut, o)
		a.report(o, true)
	}
}

// reopen lets those that were shut out try again, if there is room. The nearest would always
// win that race, so the one that has waited longest is favoured.
func (a *Answerer) reopen() {
	if len(a.shut) > 0 && (a.bytes < queueBytes/2 || a.line.n == 0) {
		for _, o := range a.shut {
			o.gate = trial
			a.report(o, true)
		}
		a.favoured = slices.MinFunc(a.shut, func(o, other *origin) int { return cmp.Compare(o.turn, other.turn) })
		a.shut, a.favourEnds = nil, time.Now().Add(2*a.favoured.horizon)
	}
}

// watch makes sure that tick runs while tasks wait.
func (a *Answerer) watch() {
	if a.ticking || a.queued == 0 || a.closing {
		return
	}
	if a.ticking = true; a.ticker == nil {
		a.ticker = time.AfterFunc(tickEvery, a.tick)
	} else {
		a.ticker.Reset(tickEvery)
	}
}

// tick tells what has gathered behind a slow task, and gives back what waits there.
func (a *Answerer) tick() {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if now.After(a.favourEnds) {
		a.favoured = nil
	}
	for _, o := range a.lanes {
		switch {
		case o.queue.n == 0 || o.Plain:
			continue
		case o.queue.at(0).id > o.markID:
			o.markID, o.markAt = o.last, now
		case now.Sub(o.markAt) >= staleAfter*o.horizon && !a.seeking: // a runner that is held up is still free
			a.unhoard(o)
		}
		a.report(o, true)
	}
	a.ticking = false
	a.staff()
}

// unhoard gives back the tasks that wait, for a peer that is free. Calls that have nowhere
// else to go keep their turn here, as far as the plain window goes.
func (a *Answerer) unhoard(o *origin) {
	keep := 0
	if o.ahead, o.finished, o.lapBytes = 0, 0, 0; !o.movable && !o.clogged {
		keep = max(0, a.cfg.Workers-o.running)
	} else if a.shutOut(o); o.queue.at(0).isAlone() { // it is here because no worker has been idle
		keep = 1
	}
	if a.report(o, true); keep < o.queue.n {
		a.giveBack(o, o.queue.at(keep).id, o.last)
		a.unqueue(o, keep, o.queue.n)
	}
}
