package outbox

import (
	"cmp"
	"container/list"
	"slices"
	"strings"

	"github.com/mangrove-sp/mangrove/internal/filter"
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

// A lastValue is a retained frame as it was at one moment.
type lastValue struct {
	seq   int64
	frame []byte
}

func (v *value) now() lastValue {
	v.shared = true
	return lastValue{v.seq, v.frame}
}

func bySeq(a, b lastValue) int { return cmp.Compare(a.seq, b.seq) }

// cutAt returns the values up to seq, and those that follow.
func cutAt(values []lastValue, seq int64) (earlier, later []lastValue) {
	i, _ := slices.BinarySearchFunc(values, lastValue{seq: seq + 1}, bySeq)
	return values[:i], values[i:]
}

// hasUpTo reports whether any value is that old. A nil r has none.
func (r *retained) hasUpTo(seq int64) bool {
	return r != nil && r.order.Len() > 0 && r.order.Front().Value.(*value).seq <= seq
}

// between returns the values after from, up to to, in the order of their
// publication. A nil r has none.
func (r *retained) between(from, to int64, largest int) []lastValue {
	return r.where(from, to, func(v *value) bool { return len(v.frame)-wire.Head <= largest })
}

// where is between for the values that keep accepts.
func (r *retained) where(from, to int64, keep func(*value) bool) (values []lastValue) {
	if r == nil {
		return nil
	}
	for e := r.order.Back(); e != nil && e.Value.(*value).seq > from; e = e.Prev() {
		if v := e.Value.(*value); v.seq <= to && keep(v) {
			values = append(values, v.now())
		}
	}
	slices.Reverse(values)
	return values
}

// of is where for some topics, without a look at all the others.
func (r *retained) of(topics []filter.Pattern, from, to int64, keep func(*value) bool) (values []lastValue) {
	for i := 0; r != nil && i < len(topics); i++ {
		if e := r.topics[topics[i].Text]; e != nil && keep(e.Value.(*value)) {
			values = append(values, e.Value.(*value).now())
		}
	}
	slices.SortFunc(values, bySeq)
	values, _ = cutAt(values, to)
	_, values = cutAt(values, from)
	return values
}

// Forget drops the retained values of some topics.
func (o *Outbox) Forget(topics []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, topic := range topics {
		if e := o.retained.topics[topic]; e != nil {
			o.retained.forget(e)
		}
	}
}

func fitting(values []lastValue, largest int) []lastValue {
	return slices.DeleteFunc(values, func(v lastValue) bool { return len(v.frame)-wire.Head > largest })
}

const valuesPerWrite = 32 << 10

// pack copies the first value into a run, and as many more as fit the size.
func pack(values []lastValue, head, size int) wire.Run {
	extra := head - wire.Head
	run := wire.NewRun(max(extra+len(values[0].frame), size))
	for run.Head = head; run.Count < len(values); {
		v := values[run.Count]
		if run.Count > 0 && len(run.Data)+extra+len(v.frame) > size {
			break
		}
		run.AddNumbered(v.seq, wire.Prefix{}, v.frame[wire.Head:])
	}
	return run
}
