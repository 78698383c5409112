package inbox

import (
	"bytes"
	"strings"
)

// Copied reports whether Kept may be called. If not, call Copy.
func (in *Inbox[P]) Copied() bool { return in.at <= in.slabEnd }

// Kept returns the last n bytes of the last body, in memory that the collector
// owns. Appending to them never touches a neighbour.
func (in *Inbox[P]) Kept(n int) []byte {
	end := len(in.slab) - (in.slabEnd - in.at)
	return in.slab[end-n : end : end]
}

// Copy copies the last n bytes of the last body, and the rest of the turn with
// them, so that a burst costs one allocation a turn and not one a message. That
// would be waste for large messages, and behind a filter that rejects most.
func (in *Inbox[P]) Copy(n int) {
	counts := &in.from.counts
	if in.slabEnd = in.at; n <= turn/8 && counts.Filtered+in.filtered <= counts.Received/8*7 {
		in.slabEnd = max(in.at, in.stop)
	}
	in.slab = bytes.Clone(in.run[in.at-n : in.slabEnd])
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
