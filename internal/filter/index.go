package filter

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

// An Index finds the owners of the patterns that match a body. It is a tree in which each
// step takes a literal head and then one part with a * in it. Since a * stops at the
// part's end, no step is ever taken back, and the patterns of one shape share a lookup.
// It is not safe for concurrent use. The zero value is empty.
type Index[V comparable] struct {
	exact texts[[]V] // by the rest of the topic
	forks []*fork[V] // by ascending shape
}

// A shape is how many bytes come before a step's first * and after its last. The tail
// includes the delimiter, so only the step that ends a prefix has none.
type shape struct{ head, tail int }

type fork[V comparable] struct {
	shape
	edges texts[[]*edge[V]] // by head and tail
}

type edge[V comparable] struct {
	middles [][]byte // what stands between the stars
	owners  []V      // if the patterns end here
	next    Index[V]
}

func isDelimiter(c byte) bool { return c == delimiters[0] || c == delimiters[1] }

// Add makes owner one of p's. It must not be one already.
func (x *Index[V]) Add(p Pattern, owner V) {
	x.edit(p, func(owners []V) []V { return append(owners, owner) })
}

// Remove is the reverse of Add.
func (x *Index[V]) Remove(p Pattern, owner V) {
	x.edit(p, func(owners []V) []V {
		if i := slices.Index(owners, owner); i >= 0 {
			return slices.Delete(owners, i, i+1)
		}
		return owners
	})
}

// Empty reports whether the index has no pattern.
func (x *Index[V]) Empty() bool { return x.exact.count+len(x.forks) == 0 }

// edit makes the path to p's owners, changes them, and prunes what leads to none.
func (x *Index[V]) edit(p Pattern, change func([]V) []V) {
	head, starred, wild := p.Text, "", false
	if p.Wild {
		head, starred, wild = strings.Cut(p.Text, "*")
	}
	if !wild && !p.Prefix {
		owners := x.exact.add(head)
		if *owners = change(*owners); len(*owners) == 0 {
			x.exact.remove(head)
		}
		return
	}
	end := strings.IndexAny(starred, delimiters)
	if end >= 0 {
		starred, p.Text = starred[:end+1], starred[end+1:]
	} else if wild && p.Prefix {
		starred += "*"
	}
	middles := bytes.Split([]byte(starred), []byte("*"))
	middles, tail := middles[:len(middles)-1], string(middles[len(middles)-1])

	form := shape{len(head), len(tail)}
	at, found := slices.BinarySearchFunc(x.forks, form, func(f *fork[V], s shape) int { return cmp.Or(f.head-s.head, f.tail-s.tail) })
	if !found {
		x.forks = slices.Insert(x.forks, at, &fork[V]{shape: form})
	}
	f := x.forks[at]
	edges := f.edges.add(head + tail)
	i := slices.IndexFunc(*edges, func(e *edge[V]) bool { return slices.EqualFunc(e.middles, middles, bytes.Equal) })
	if i < 0 {
		i, *edges = len(*edges), append(*edges, &edge[V]{middles: middles})
	}
	e := (*edges)[i]
	if end >= 0 {
		e.next.edit(p, change)
	} else {
		e.owners = change(e.owners)
	}
	if len(e.owners) == 0 && e.next.Empty() {
		*edges = slices.Delete(*edges, i, i+1)
	}
	if len(*edges) == 0 {
		f.edges.remove(head + tail)
	}
	if f.edges.count == 0 {
		x.forks = slices.Delete(x.forks, at, at+1)
	}
}

// Match calls found with the owners of each pattern that matches, given what Format.Find
// says of the body. It stops when that returns true, and reports whether it has.
func (x *Index[V]) Match(body []byte, separator int, found func([]V) bool) bool {
	if separator >= 0 {
		return x.match(body[:separator:len(body)], true, found)
	}
	empty := x.exact.get(nil, 0) // a bare body has the empty topic, and prefixes apply to all of it
	return empty != nil && found(empty.value) || x.match(slices.Clip(body), false, found)
}

// match looks keys up with the bytes that follow them, so that short ones can be read as a word.
func (x *Index[V]) match(rest []byte, topic bool, found func([]V) bool) bool {
	if topic {
		if e := x.exact.get(rest[:cap(rest)], len(rest)); e != nil && found(e.value) {
			return true
		}
	}
	var scratch [64]byte
	end := 0 // of the last part that was measured, which serves each head within it
	for _, f := range x.forks {
		if f.head > len(rest) {
			break
		}
		key := rest[:f.head]
		if f.tail > 0 {
			if end = partEnd(rest, f.head, end); end-f.tail < f.head {
				continue
			}
			key = append(append(scratch[:0], key...), rest[end-f.tail:end]...)
		}
		edges := f.edges.get(key[:cap(key)], len(key))
		if edges == nil {
			continue
		}
		for _, e := range edges.value {
			if len(e.middles) > 0 {
				if end = partEnd(rest, f.head, end); !hasInOrder(rest[f.head:end-f.tail], e.middles) {
					continue
				}
			}
			if len(e.owners) == 0 && e.next.match(rest[end:], topic, found) || len(e.owners) > 0 && (topic || f.tail == 0) && found(e.owners) {
				return true
			}
		}
	}
	return false
}

// partEnd returns the offset after the first delimiter from start on, or else b's length.
// known is the result for an earlier start.
func partEnd(b []byte, start, known int) int {
	if known > start {
		return known
	}
	for i := start; i < len(b); i++ {
		if isDelimiter(b[i]) {
			return i + 1
		}
	}
	return len(b)
}

// hasInOrder takes the first occurrence of each piece, which leaves most for the next.
func hasInOrder(b []byte, pieces [][]byte) (ok bool) {
	for _, piece := range pieces {
		if _, b, ok = bytes.Cut(b, piece); !ok {
			break
		}
	}
	return ok
}
