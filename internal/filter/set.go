package filter

import (
	"maps"
	"slices"
)

// A Set is a set of patterns. Matching costs one lookup for each distinct
// length of prefix, however many patterns there are. It is not safe for
// concurrent use. The zero value matches nothing.
type Set struct {
	exact, prefixes map[string]struct{}
	perLength       map[int]int
	lengths         []int // the keys of perLength, ascending
	all             bool
}

// Has reports whether p itself is in the set.
func (s *Set) Has(p Pattern) bool {
	set := s.exact
	if p.Prefix {
		set = s.prefixes
	}
	_, ok := set[p.Text]
	return ok
}

// Add adds p, unless it is there.
func (s *Set) Add(p Pattern) {
	if s.exact == nil {
		s.exact, s.prefixes, s.perLength = map[string]struct{}{}, map[string]struct{}{}, map[int]int{}
	}
	switch {
	case !p.Prefix:
		s.exact[p.Text] = struct{}{}
	case !s.Has(p):
		s.prefixes[p.Text] = struct{}{}
		s.countLength(len(p.Text), 1)
	}
}

// Remove removes p, if it is there.
func (s *Set) Remove(p Pattern) {
	switch {
	case !p.Prefix:
		delete(s.exact, p.Text)
	case s.Has(p):
		delete(s.prefixes, p.Text)
		s.countLength(len(p.Text), -1)
	}
}

func (s *Set) countLength(length, change int) {
	if s.perLength[length] += change; s.perLength[length] == 0 {
		delete(s.perLength, length)
	}
	if len(s.perLength) != len(s.lengths) {
		s.lengths = slices.Sorted(maps.Keys(s.perLength))
	}
	s.all = s.perLength[0] > 0
}

// ShortestPrefix returns the length of the shortest prefix pattern that
// matches b, or -1.
func (s *Set) ShortestPrefix(b []byte) int {
	for _, n := range s.lengths {
		if n > len(b) {
			break
		}
		if _, ok := s.prefixes[string(b[:n])]; ok {
			return n
		}
	}
	return -1
}

// Match reports whether the set wants a message, as Format.Split returns it.
func (s *Set) Match(topic, payload []byte) bool {
	if s.all {
		return true
	}
	if _, exact := s.exact[string(topic)]; exact {
		return true
	}
	if topic == nil {
		return s.ShortestPrefix(payload) >= 0
	}
	return s.ShortestPrefix(topic) >= 0
}
