package inbox

import (
	"bytes"
	"strings"
)

// Keep returns the last n bytes of the last body, in memory that the collector
// owns. Appending to them never touches a neighbour.
func (in *Inbox[P]) Keep(n int) []byte {
	if len(in.rest) < in.after {
		in.copySlab(n)
	}
	end := len(in.slab) - (len(in.rest) - in.after)
	return in.slab[end-n : end : end]
}

// copySlab copies the rest of the turn along with the payload, so that a burst
// costs one allocation and one copy a turn, not a message. That would be waste
// for large messages, and behind a filter that rejects most.
func (in *Inbox[P]) copySlab(n int) {
	run, counts := in.from.queue[0].Data, &in.from.counts
	start := len(run) - len(in.rest) - n
	if in.after = len(in.rest); n <= turn/8 && counts.Filtered+in.filtered <= counts.Received/8*7 {
		in.after = min(in.after, in.stop)
	}
	in.slab = bytes.Clone(run[start : len(run)-in.after])
}

const topicSlab = 2 << 10

// Topics turns topics into strings without an allocation for each. They share
// small blocks of their own, so that a map key pins no payloads. It is not safe
// for concurrent use. The zero value is ready.
type Topics struct {
	block strings.Builder
	last  string
}

// String copies b to a string.
func (t *Topics) String(b []byte) string {
	if string(b) != t.last {
		t.intern(b)
	}
	return t.last
}

func (t *Topics) intern(b []byte) {
	if len(b) > t.block.Cap()-t.block.Len() {
		t.block.Reset()
		t.block.Grow(max(topicSlab, len(b)))
	}
	start := t.block.Len()
	t.block.Write(b)
	t.last = t.block.String()[start:]
}
