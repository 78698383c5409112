package outbox

import "time"

// A selective peer gets few of a burst's messages, and a write for every few would cost more than
// all else. So while messages come fast they are routed in rounds: when enough has gathered,
// when somebody waits, or after a moment that grows with the number of peers.
type rounds struct {
	held  bool // new messages wait for the next
	timer *time.Timer

	// When the rate was last measured.
	lookedAt  time.Duration
	lookedSeq int64
}

const (
	// Messages come fast if at least so many have come, at most so far apart on average.
	fastCount, fastApart = 256, 4 * time.Microsecond
	// A round has this much for each peer, or lasts this long.
	bytesPerPeer, holdPerPeer = 64 << 10, 50 * time.Microsecond
	shortestHold, longestHold = time.Millisecond, 20 * time.Millisecond
)

// limit is how far the slowest cursor may be behind. Selective peers share the log's messages
// out, so each has the same room only in a log that is as many times as long.
func (o *Outbox) limit() int64 {
	limit := int64(max(o.cfg.Limit, 1))
	return max(limit, min(limit*int64(len(o.router.places)), int64(o.cfg.Resume/4)))
}

// pace follows new messages while there are selective places.
func (o *Outbox) pace() {
	r, end := &o.rounds, o.log.End
	switch {
	case !r.held && end.Seq-r.lookedSeq < fastCount:
		o.route()
	case !r.held, end.Bytes-o.router.at.Bytes >= min(int64(len(o.router.places))*bytesPerPeer, o.limit()/2):
		o.nextRound()
	}
}

// nextRound routes what has gathered, and holds what follows if that has come fast.
func (o *Outbox) nextRound() {
	r, now := &o.rounds, time.Since(epoch)
	count := o.log.End.Seq - r.lookedSeq
	fast := count >= fastCount && now-r.lookedAt < time.Duration(count)*fastApart
	o.release()
	if r.lookedAt, r.lookedSeq, r.held = now, o.log.End.Seq, fast; !fast {
		return
	}
	hold := min(max(time.Duration(len(o.router.places))*holdPerPeer, shortestHold), longestHold)
	if r.timer != nil {
		r.timer.Reset(hold)
		return
	}
	r.timer = time.AfterFunc(hold, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if r.held {
			o.nextRound()
		}
	})
}

// release ends any round, so that the routed places know all their picks.
func (o *Outbox) release() {
	if o.rounds.held = false; len(o.router.places) > 0 {
		o.quick = 0
		o.route()
	}
}
