package inbox

import (
	"bytes"
	"strings"
)

const (
	slabSize  = 32 << 10
	topicSlab = 2 << 10
)

// A Keeper makes copies that are safe to keep. Small ones share slabs that
// belong to the garbage collector, so a burst costs one allocation a slab and
// not one a message. It is not safe for concurrent use.
type Keeper struct {
	slab   []byte
	used   int
	topics strings.Builder // apart from slab, so that a map key pins no payloads
	last   string
}

// Bytes copies b. Appending to the copy never touches its neighbours.
func (k *Keeper) Bytes(b []byte) []byte {
	if len(b) >= len(k.slab)-k.used {
		if len(b) > slabSize/8 {
			return bytes.Clone(b)
		}
		// Slabs grow, so that a few messages don't cost a whole one.
		k.slab, k.used = make([]byte, min(slabSize, 2*max(len(k.slab), len(b), 128))), 0
	}
	end := k.used + len(b)
	kept := k.slab[k.used:end:end]
	k.used = end
	copy(kept, b)
	return kept
}

// String copies b to a string.
func (k *Keeper) String(b []byte) string {
	if string(b) != k.last {
		k.intern(b)
	}
	return k.last
}

func (k *Keeper) intern(b []byte) {
	if len(b) > k.topics.Cap()-k.topics.Len() {
		k.topics.Reset()
		k.topics.Grow(max(topicSlab, len(b)))
	}
	start := k.topics.Len()
	k.topics.Write(b)
	k.last = k.topics.String()[start:]
}
