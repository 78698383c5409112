package simulation

import (
	"slices"
	"strings"
)

// The model knows only what the processes did and saw, and nothing of links.

// A reading is what one receiver saw of one stream.
type reading struct {
	numbers      []int
	from, to     int // it accounts for the messages after from, up to to
	missed, gaps int
	unknown      bool // a gap without a size has come
}

func (w *world) check() {
	if w.ctx.Err() != nil {
		w.t.Fatalf("it hangs: %+v\n%s", w.schedule, w.history())
	}
	for _, sender := range w.lives {
		if sender.slot >= 0 && w.Mode != "pair" {
			continue
		}
		done := map[int]int{}    // how often each message was handled
		reached := map[int]int{} // by each name
		for _, l := range w.lives {
			if !slices.Contains(l.met, sender.stream) {
				continue
			}
			r := w.read(l, sender, done)
			w.checkEnds(l, sender, r)
			if before, known := reached[l.slot]; known && w.Named && l.slot >= 0 && w.exact() && r.from > before {
				w.t.Errorf("process %d goes on after %d of process %d, and its name had reached %d", l.id, r.from, sender.id, before)
			}
			if len(r.numbers)+r.missed > 0 {
				reached[l.slot] = max(reached[l.slot], r.to)
			}
			// A publisher that selects counts only the wanted messages, until it has to skip.
			counted := w.exact() || (w.Permit || w.AtSource) && (w.Mode == "default" || w.Mode == "backlog")
			if w.Trouble&^cuts == 0 && w.Subscribers == 1 && counted && !r.unknown && sender.waited && sender.slot < 0 {
				if s := sender.stats; s.Sent != int64(len(r.numbers)) || s.Dropped+s.Lost != int64(r.missed) {
					w.t.Errorf("%d arrived and %d were missed, and the sender's books say %+v", len(r.numbers), r.missed, s.Traffic)
				}
			}
		}
		w.checkSender(sender, done)
	}
}

// exact reports whether each hole can be matched to a gap. Retained values have
// holes between them by their nature, and a filter makes its own.
func (w *world) exact() bool { return !strings.Contains(w.Mode, "retain") && !w.Selective }

func (w *world) read(l, sender *life, done map[int]int) (r reading) {
	pending := 0 // told as missed since the last message
	for _, s := range l.seen {
		if s.stream != sender.stream {
			continue
		} else if s.gap != nil {
			pending, r.missed, r.gaps = pending+int(s.gap.Missed), r.missed+int(s.gap.Missed), r.gaps+1
			r.unknown = r.unknown || s.gap.Missed == 0
			continue
		}
		if len(r.numbers) == 0 {
			r.from, r.to = s.seq-1-pending, s.seq-1-pending
		}
		wanted := 0
		for seq := max(r.to, 0) + 1; seq < s.seq; seq++ {
			if w.wants(seq) {
				wanted++
			}
		}
		switch hole := s.seq - 1 - r.to; {
		case hole < 0 || !w.wants(s.seq):
			w.t.Errorf("process %d got message %d after %d", l.id, s.seq, r.to)
		case strings.Contains(w.Mode, "retain"):
		case pending < wanted || pending > hole || r.from < 0:
			w.t.Errorf("process %d got message %d after %d, with gaps of %d between", l.id, s.seq, r.to, pending)
		}
		if r.numbers, r.to, pending, r.unknown = append(r.numbers, s.seq), s.seq, 0, false; s.done {
			done[s.seq]++
		}
	}
	if r.to += pending; len(r.numbers) == 0 {
		r.to = max(r.to, sender.sent) // it may have joined anywhere
	}
	return r
}

// checkEnds looks at where a reading starts and stops.
func (w *world) checkEnds(l, sender *life, r reading) {
	calm := w.Trouble&^cuts == 0
	if calm && r.gaps > 0 && slices.Contains(sender.met, l.stream) && !strings.Contains(w.Mode, "drop") {
		w.t.Errorf("process %d has %d gaps, although only links broke", l.id, r.gaps)
	}
	if calm && w.exact() && l.last && !r.unknown && (sender.waited || w.Mode == "pair") && len(r.numbers)+r.missed != sender.sent {
		w.t.Errorf("process %d accounts for %d and %d of %d", l.id, len(r.numbers), r.missed, sender.sent)
	}
	if successor := l.met[0] != sender.stream && !w.Reverse && w.Mode != "pair"; successor && w.exact() && len(r.numbers) > 0 && r.from > 0 && !w.Named {
		w.t.Errorf("process %d has missed %d at the start of process %d, without a gap", l.id, r.from, sender.id)
	}
	if !l.last || r.unknown {
		return
	}
	if w.exact() && r.to != sender.sent {
		w.t.Errorf("process %d stops at %d of %d from process %d, without a gap", l.id, r.to, sender.sent, sender.id)
	}
	if strings.Contains(w.Mode, "retain") && calm && len(r.numbers) > 0 {
		for seq := max(1, sender.sent-2); seq <= sender.sent; seq++ {
			if w.wants(seq) && !slices.Contains(r.numbers, seq) {
				w.t.Errorf("process %d lacks the last value of %q", l.id, topicOf(seq))
			}
		}
	}
}

func (w *world) checkSender(sender *life, done map[int]int) {
	s := sender.stats
	if s.Waiting != 0 || min(s.Sent, s.Lost, s.Dropped) < 0 {
		w.t.Errorf("process %d has closed with the books %+v", sender.id, s.Traffic)
	}
	if w.Trouble&^cuts == 0 && sender.slot < 0 && sender.closeErr != nil {
		w.t.Errorf("only links broke, and Close returned %v", sender.closeErr)
	}
	somebodyTakes := w.Mode == "backlog" && sender.closeErr == nil || w.Mode == "pair" && sender.confirmed ||
		w.Mode == "default" && sender.confirmed && sender.waited && sender.stats.Discarded == 0
	for seq := 1; seq <= sender.sent; seq++ {
		if somebodyTakes && w.wants(seq) && done[seq] == 0 {
			w.t.Fatalf("process %d was told that all is taken, and %d is not: %+v\n%s", sender.id, seq, w.schedule, w.history())
		}
		if done[seq] > 1 && w.Subscribers == 1 && w.Trouble&^(restarts|cuts) == 0 && !strings.Contains(w.Mode, "retain") {
			w.t.Fatalf("message %d of process %d was handled twice: %+v\n%s", seq, sender.id, w.schedule, w.history())
		}
	}
}
