package track

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// vitals are what a link knows of its peer's health. Each heartbeat has a stamp, and
// echoes the peer's last one plus the time since that came, so the round trip is measured
// with no frame of its own. It is safe for concurrent use.
type vitals struct {
	born    time.Time
	heardAt atomic.Int64 // a Duration since born, as are those below
	trip    atomic.Int64
	newest  atomic.Int64 // the sender's last message, as of its last heartbeat

	mu              sync.Mutex
	stamp, stampAge time.Duration // the peer's, and when it came
}

func (v *vitals) now() time.Duration { return time.Since(v.born) }

func (v *vitals) stamps() (stamp, echo int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := v.now()
	if v.stamp > 0 {
		echo, v.stamp = min(int64(v.stamp+now-v.stampAge), largest), 0
	}
	return int64(now), echo
}

func (v *vitals) hear(stamp, echo int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.stamp, v.stampAge = time.Duration(stamp), v.now(); echo > 0 && echo <= int64(v.stampAge) {
		v.trip.Store(int64(v.stampAge) - echo)
	}
}

// Vitals returns the link's round trip, when its peer was last heard, and the number of
// that peer's newest message, as far as its heartbeats have told. The round trip is never 0,
// however coarse the clock.
func (l *Link[P]) Vitals() (roundTrip time.Duration, heard time.Time, newest int64) {
	v := &l.vitals
	if l.Heard == nil { // it is in this process, and needs no heartbeat
		v.heardAt.Store(int64(v.now()))
	}
	return time.Duration(max(v.trip.Load(), 1)), v.born.Add(time.Duration(v.heardAt.Load())), v.newest.Load()
}

// listen sends a heartbeat four times in the shorter patience, and closes the
// link when nothing has been heard for this end's. It counts its own rounds,
// so that time in which this process was stopped is not the peer's silence.
func (l *Link[P]) listen(heard int64, silence time.Duration) {
	period := max(min(l.Patience, l.Agreement.Patience)/4, 10*time.Millisecond)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return
	}
	// All links beat at the same moments, which saves waking the process for each.
	wait := period - time.Duration(time.Now().UnixNano())%period
	l.beat = time.AfterFunc(wait, func() {
		l.want(dueAlways)
		if now := l.Heard(); now != heard || l.Source != nil && l.Source.Unheard() {
			l.listen(now, 0)
		} else if silence += wait; silence < max(l.Patience, 4*period)-period/8 {
			l.listen(now, silence)
		} else {
			l.OnSilence()
			l.Close(fmt.Errorf("%w for %v", ErrSilent, l.Patience))
		}
	})
}
