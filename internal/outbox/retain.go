package outbox

import (
	"container/list"
	"slices"
	"strings"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// retained is the last frame of each topic, oldest first. The outbox's lock
// guards it.
type retained struct {
	limit, size int
	order       list.List // of *value
	topics      map[string]*list.Element
}

type value struct {
	topic  string
	frame  []byte
	seq    int64
	shared bool // a replay refers to frame, so it must not be overwritten
}

// valueOverhead stands for the map entry, the list element and the value.
const valueOverhead = 160

func (v *value) cost() int { return valueOverhead + len(v.topic) + cap(v.frame) }

func newRetained(limit int) *retained {
	return &retained{limit: limit, topics: map[string]*list.Element{}}
}

// record makes a message its topic's last, and returns how many values had to
// be forgotten to stay within the limit.
func (r *retained) record(p wire.Prefix, payload []byte, seq int64) (evicted int64) {
	e := r.topics[p.Text]
	if e == nil {
		v := &value{topic: strings.Clone(p.Text)}
		e = r.order.PushBack(v)
		r.topics[v.topic] = e
		r.size += v.cost()
	}
	r.order.MoveToBack(e)
	v, size := e.Value.(*value), wire.Head+p.Len()+len(payload)
	if valueOverhead+len(v.topic)+size > r.limit {
		// Its predecessor is stale now, and the other topics need not suffer.
		r.forget(e)
		return 1
	}
	if v.shared || size > cap(v.frame) || size < cap(v.frame)/2 {
		r.size += size - cap(v.frame)
		v.frame, v.shared = make([]byte, size), false
	}
	v.frame, v.seq = v.frame[:size], seq
	wire.Put(v.frame, p, payload)
	for ; r.size > r.limit; evicted++ {
		r.forget(r.order.Front())
	}
	return evicted
}

func (r *retained) forget(e *list.Element) {
	v := r.order.Remove(e).(*value)
	delete(r.topics, v.topic)
	r.size -= v.cost()
}

// since returns the values recorded after message seq, in
// the order of their publication.
func (r *retained) since(seq int64) (frames [][]byte) {
	for e := r.order.Back(); e != nil; e = e.Prev() {
		v := e.Value.(*value)
		if v.seq <= seq {
			break
		}
		v.shared = true
		frames = append(frames, v.frame)
	}
	slices.Reverse(frames)
	return frames
}

// pack copies as many frames as suit one write into a run.
func pack(frames [][]byte) (run wire.Run, rest [][]byte) {
	run = wire.NewRun(max(len(frames[0]), 32<<10))
	for len(frames) > 0 && len(run.Data)+len(frames[0]) <= cap(run.Data) {
		run.Add(wire.Prefix{}, frames[0][wire.Head:])
		frames[0], frames = nil, frames[1:]
	}
	return run, frames
}
