package filter

import (
	"maps"
	"slices"
)

// A Set is a set of patterns. Unless some are wild, matching costs at most one lookup for each
// distinct length of prefix, however many patterns there are, and mostly just a comparison.
// It is not safe for concurrent use. The zero value matches nothing.
type Set struct {
	exact    texts[struct{}]
	prefixes texts[struct{}]
	groups   []group // by ascending length
	first    group   // a copy, if there is one
	recent   group   // a topic with its separator that is known to match

	wild    map[Pattern]struct{}
	index   Index[struct{}] // of those
	forms   map[Pattern]int // how many of them have each
	partial int             // how many of them are
}

// A group sums up the prefixes of one length by the bits that their last words
// have had in common. That rules most topics out without a lookup.
type group struct {
	length, count int
	at            int // where the last word starts
	word, mask    uint64
	sure          bool // the word is all of the group's one prefix
}

func (s *Set) textsOf(p Pattern) *texts[struct{}] {
	if p.Prefix {
		return &s.prefixes
	}
	return &s.exact
}

// Has reports whether p itself is in the set.
func (s *Set) Has(p Pattern) bool {
	_, has := s.wild[p]
	return has || !p.Wild && s.textsOf(p).has([]byte(p.Text), len(p.Text))
}

// Len is the number of patterns.
func (s *Set) Len() int { return s.exact.count + s.prefixes.count + len(s.wild) }

// All returns the patterns, in no order.
func (s *Set) All() []Pattern {
	all := slices.AppendSeq(make([]Pattern, 0, s.Len()), maps.Keys(s.wild))
	for e := range s.exact.all {
		all = append(all, Pattern{Text: e.text})
	}
	for e := range s.prefixes.all {
		all = append(all, Pattern{Text: e.text, Prefix: true})
	}
	return all
}

// WantsAll reports whether the set matches every body.
func (s *Set) WantsAll() bool { return s.first.sure && s.first.length == 0 }

func (s *Set) groupOf(p Pattern) (int, bool) {
	return slices.BinarySearchFunc(s.groups, len(p.Text), func(g group, length int) int { return g.length - length })
}

// Add adds p, and reports whether it is new.
func (s *Set) Add(p Pattern) bool {
	switch {
	case s.Has(p):
		return false
	case p.Wild:
		if s.wild == nil {
			s.wild, s.forms = map[Pattern]struct{}{}, map[Pattern]int{}
		}
		s.wild[p] = struct{}{}
		s.forms[p.form()]++
		if s.index.Add(p, struct{}{}); p.isPartial() {
			s.partial++
		}
	default:
		if s.textsOf(p).add(p.Text); p.Prefix {
			s.joinGroup(p)
		}
	}
	return true
}

func (s *Set) joinGroup(p Pattern) {
	n := len(p.Text)
	at := max(0, n-8)
	word := padded([]byte(p.Text[at:]))
	i, found := s.groupOf(p)
	if !found {
		s.groups = slices.Insert(s.groups, i, group{length: n, at: at, word: word, mask: 1<<(8*(n-at)) - 1})
	}
	g := &s.groups[i]
	g.count, g.mask, g.sure = g.count+1, g.mask&^(g.word^word), !found && at == 0
	s.first = s.groups[0]
}

// Remove removes p, and reports whether it was there.
func (s *Set) Remove(p Pattern) bool {
	switch s.recent = (group{}); {
	case !s.Has(p):
		return false
	case p.Wild:
		delete(s.wild, p)
		form := p.form()
		if s.forms[form]--; s.forms[form] == 0 {
			delete(s.forms, form)
		}
		if s.index.Remove(p, struct{}{}); p.isPartial() {
			s.partial--
		}
	default:
		if s.textsOf(p).remove(p.Text); p.Prefix {
			s.leaveGroup(p)
		}
	}
	return true
}

func (s *Set) leaveGroup(p Pattern) {
	i, _ := s.groupOf(p)
	if s.groups[i].count--; s.groups[i].count == 0 {
		s.groups = slices.Delete(s.groups, i, i+1)
	}
	if s.first = (group{}); len(s.groups) > 0 {
		s.first = s.groups[0]
	}
}

// ShortestPrefix returns the length of the shortest prefix pattern that
// matches b, or -1.
func (s *Set) ShortestPrefix(b []byte) int { return s.shortest(b, len(b)) }

// shortest is ShortestPrefix for the first n bytes of b.
func (s *Set) shortest(b []byte, n int) int {
	for i := range s.groups {
		g := &s.groups[i]
		if g.length > n {
			break
		}
		if (padded(b[g.at:])^g.word)&g.mask == 0 && (g.sure || s.prefixes.has(b, g.length)) {
			return g.length
		}
	}
	return -1
}
