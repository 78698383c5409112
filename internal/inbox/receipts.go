package inbox

import (
	"math"
	"slices"
	"sync/atomic"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// minWindow is the credit that a tracked link gets however many there are.
const minWindow = 16 << 10

// receipts is what a source knows in order to answer a tracked peer.
type receipts struct {
	step     int64 // 1 if messages are numbered, else 0
	received int64
	limit    int64 // nothing after this message will be handed out
	kept     int64 // what follows this message will be offered again
	breaks   int64 // of the sender's, handed out
	unacked  numbers
	elder    interface{ taken() int64 } // has the messages up to start, until they are taken
	start    int64
	// acked is a message up to which all are acknowledged. An Ack in order only
	// raises it, which takes no lock.
	acked    atomic.Int64
	folded   int64 // unacked has nothing up to this
	draining bool  // on the present link
	paused   bool  // until the sender has answered a Drain

	nudge   func()       // asks for a report soon; called with the lock
	arrived int64        // bytes on the present link
	freed   int          // since the last report
	asked   atomic.Int64 // nudge when this message is taken; 0 for never
	told    int64        // the last taken message that the peer has been told of
	pulse   int64        // the inbox's, at the last report
}

// Track numbers the source's messages. It goes before each link's Connect. Without
// a nudge there is no peer to answer, and the link is read ahead like a plain one.
func (s *Source[P]) Track(nudge func()) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.step, s.nudge, s.arrived, s.draining = 1, nudge, 0, s.in.draining
	s.asked.Store(0)
}

// Jump makes the next message follow seq. Unless gap is nil, receivers get it
// first; breaks is the sender's count if the gap is one of its own.
func (s *Source[P]) Jump(seq int64, gap error, breaks int64) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	if gap != nil {
		s.push(entry{gap: gap, seq: s.received, breaks: breaks})
	}
	if s.in.closed != nil {
		s.limit = min(s.limit, s.received)
	}
	s.received = seq
	s.answer()
}

// Begin gives a new source its first position.
func (s *Source[P]) Begin(seq, breaks int64) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	if s.received, s.told, s.breaks = seq, seq, breaks; s.limit != math.MaxInt64 {
		s.limit = seq
	}
}

// Follow is Begin for a source that goes on with the stream of another, which has ended.
func (s *Source[P]) Follow(elder *Source[P]) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.received, s.start, s.breaks, s.elder = elder.received, elder.received, elder.breaks, elder
	s.endpoint = elder.endpoint // so that it waits its turn
}

// Spent reports whether all that has been received is taken.
func (s *Source[P]) Spent() bool {
	received, taken, _ := s.Position()
	return taken == received
}

// Values queues a run of numbered frames, which ends with message seq.
func (s *Source[P]) Values(run wire.Run, seq int64) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.arrive(entry{Run: run, last: seq})
}

// Aside queues a run of numbered frames that the stream has passed. They need not be
// taken. So many bytes were dropped from it, and have used credit too.
func (s *Source[P]) Aside(run wire.Run, dropped int) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.arrived += int64(dropped)
	if s.free(dropped); run.Count > 0 {
		s.arrive(entry{Run: run, last: s.received, aside: true})
	} else {
		run.Buf.Release()
	}
}

// handedOut is the last message up to which none is still queued.
func (s *Source[P]) handedOut() int64 {
	queue := s.queue
	if in := s.in; in.from == s && in.at < len(in.run) {
		return queue[0].before(in.at, in.seq)
	} else if in.from == s {
		queue = queue[1:]
	}
	if len(queue) > 0 {
		return queue[0].before(0, queue[0].seq)
	}
	return min(s.received, s.limit)
}

// taken is the last message up to which the program is done with all.
func (s *Source[P]) taken() int64 {
	if s.elder != nil {
		if seq := s.elder.taken(); seq < s.start {
			return seq
		}
		s.elder = nil
	}
	s.fold()
	seq := min(s.handedOut(), s.unacked.first()-1)
	for _, h := range s.in.hands {
		if s.in.manual || s.in.closed != nil && !s.in.aborted && !h.failed {
			continue
		}
		if h.from == s {
			seq = min(seq, h.seq-1)
		}
		if i := slices.IndexFunc(h.batch, func(g grip[P]) bool { return g.from == s }); i >= 0 {
			seq = min(seq, h.batch[i].seq-1)
		}
	}
	return seq
}

// A Report is the state of a tracked source.
type Report struct {
	Received, Taken, Breaks int64
	Arrived                 int64 // bytes on the present link
	Room                    int64 // bytes that may follow those
	Queued                  int64
	Active                  bool // the program has done something since the last report
	Hungry                  bool // nothing waits to be handed out
	Done                    bool // all that will be handed out is taken
	Draining                bool
	Closed                  bool // what arrives is thrown away
}

// Report returns the source's state, for a link that would like the given window.
// With tidy it sifts the queue, if the program has been idle since the last call.
func (s *Source[P]) Report(window int, tidy bool) Report {
	in := s.in
	in.mu.Lock()
	defer in.mu.Unlock()
	s.fold()
	pulse := in.pulse + int64(in.at)
	if tidy && pulse == s.pulse {
		s.siftQueue(false)
	}
	s.ahead = max(minWindow, min(window, totalAhead/max(len(in.linked), 1)))
	r := Report{
		Received: s.received, Taken: s.taken(), Breaks: s.breaks, Arrived: s.arrived, Queued: int64(s.queued),
		Room: int64(s.ahead - s.queued), Active: pulse != s.pulse, Draining: s.draining, Closed: in.closed != nil,
	}
	if r.Hungry = s.handedOut() == s.received; s.draining {
		r.Room = 0
	} else if in.from == s { // the run that is being handed out can't be sifted
		r.Room += int64(min(len(in.run), s.ahead/2))
	}
	r.Done = r.Taken == s.limit
	s.pulse, s.freed = pulse, 0
	return r
}

// Position is the part of a report that a new link starts with.
func (s *Source[P]) Position() (received, taken, breaks int64) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	return s.received, s.taken(), s.breaks
}

// Unheard reports whether the link is not being read, for lack of room.
func (s *Source[P]) Unheard() bool {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	return s.full || s.starved
}

// Told notes that the peer has been sent a receipt for all up to seq.
func (s *Source[P]) Told(seq int64) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	if s.told = seq; s.in.finished {
		s.in.arrived.Broadcast()
	}
}

// Untold reports whether the peer doesn't know of all that is taken.
func (s *Source[P]) Untold() bool {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	return s.taken() > s.told
}

// Unsettled reports whether the peer has yet to hear that all is taken which ever will be.
func (s *Source[P]) Unsettled() bool {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	return min(s.received, s.limit) > s.told
}

// Ask brings about a nudge as soon as seq is taken.
func (s *Source[P]) Ask(seq int64) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.asked.Store(seq)
	s.answer()
}

func (s *Source[P]) answer() {
	if asked := s.asked.Load(); asked != 0 && s.nudge != nil && s.taken() >= asked {
		s.asked.Store(0)
		s.nudge()
	}
}

// free notes bytes that take no more room, and asks for credit to be given in
// quarters of the window.
func (s *Source[P]) free(bytes int) {
	if s.freed += bytes; s.nudge != nil && s.freed >= s.ahead/4 {
		s.freed = 0
		s.nudge()
	}
}

// Ack marks the messages from first to last as taken, under ManualAck.
func (s *Source[P]) Ack(first, last int64) {
	if s.acked.CompareAndSwap(first-1, last) && s.asked.Load() == 0 {
		return
	}
	s.in.mu.Lock()
	s.fold()
	s.unacked.remove(first, last)
	if oldest := min(s.unacked.first()-1, s.handedOut()); oldest > s.folded {
		s.acked.CompareAndSwap(s.folded, oldest) // so that the next in order is quick again
	}
	s.in.pulse++
	s.answer()
	s.in.mu.Unlock()
}

// fold applies the claims and the acknowledgements that have taken no lock.
func (s *Source[P]) fold() {
	acked := s.acked.Load() // first, since a message is claimed before it is acknowledged
	if s.in.catchUp(); acked > s.folded {
		s.unacked.remove(1, acked)
		s.folded = acked
		s.in.pulse++
	}
}

// AckManually turns ManualAck on.
func (in *Inbox[P]) AckManually() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.manual = true
}

// Stir is a sign of life from a program that has taken nothing.
func (in *Inbox[P]) Stir() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.pulse++
}

// GivenBack reports whether the sender will offer all that is not taken again.
func (s *Source[P]) GivenBack() bool {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	return s.taken() >= s.kept
}

// GiveBack ends a source whose sender will offer all after seq again.
func (s *Source[P]) GiveBack(seq int64) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.cut(seq)
	s.kept = seq
	s.setOpen(false)
}

// cut drops the queued entries that follow seq, and all that may still come.
func (s *Source[P]) cut(seq int64) {
	if s.in.from == s {
		s.in.endTurn()
	}
	s.limit = min(s.limit, s.received)
	for last := len(s.queue) - 1; last >= 0; last-- {
		e := s.queue[last]
		if before := e.before(0, e.seq); before >= seq && (e.gap == nil || seq < s.received) {
			s.limit = before
		} else {
			break
		}
		s.queue[last], s.queue = entry{}, s.queue[:last]
		s.discard(e)
	}
}
