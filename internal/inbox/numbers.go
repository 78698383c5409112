package inbox

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

// numbers is a set of message numbers, which are added in ascending order and
// removed in any. It costs a bit for each in a run, and nothing for a stretch
// without any.
type numbers struct {
	words []word
	start int // the words before this one are empty
}

type word struct {
	index int64 // it covers the numbers from 64 times this
	bits  uint64
}

func (n *numbers) add(seq int64) {
	if last := len(n.words) - 1; last < n.start || n.words[last].index != seq>>6 {
		n.grow(seq >> 6)
	}
	n.words[len(n.words)-1].bits |= 1 << (seq & 63)
}

func (n *numbers) grow(index int64) {
	if len(n.words) == cap(n.words) {
		n.words, n.start = slices.DeleteFunc(n.words, func(w word) bool { return w.bits == 0 }), 0
		n.words = slices.Grow(n.words, len(n.words)+16)
	}
	n.words = append(n.words, word{index: index})
}

func (n *numbers) remove(first, last int64) {
	words, i := n.words[n.start:], 0
	if len(words) > 0 && words[0].index < first>>6 {
		i, _ = slices.BinarySearchFunc(words, first>>6, func(w word, index int64) int { return cmp.Compare(w.index, index) })
	}
	for ; i < len(words) && words[i].index <= last>>6; i++ {
		base := words[i].index << 6
		words[i].bits &^= math.MaxUint64 << uint(max(first-base, 0)) & (math.MaxUint64 >> uint(63-min(last-base, 63)))
	}
	// The last word stays, since more may be added to it.
	for n.start < len(n.words)-1 && n.words[n.start].bits == 0 {
		n.start++
	}
}

// first returns the least number, or the largest there is if the set is empty.
func (n *numbers) first() int64 {
	for _, w := range n.words[n.start:] {
		if w.bits != 0 {
			return w.index<<6 + int64(bits.TrailingZeros64(w.bits))
		}
	}
	return math.MaxInt64
}
