// Package filter splits pub/sub bodies into topic and payload, and matches
// them against a subscriber's patterns.
package filter

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// ErrBadTopic reports a topic or a pattern that the format can't carry.
var ErrBadTopic = errors.New("bad topic")

// A Format says how a topic and a payload make a body.
type Format struct {
	Sep byte
	Raw bool // no separator: the topic is just the body's first bytes
}

// Prefix returns what goes before payload in a body with this topic.
func (f Format) Prefix(topic string, payload []byte) (wire.Prefix, error) {
	switch {
	case f.Raw, topic == "" && bytes.IndexByte(payload, f.Sep) < 0:
		return wire.Prefix{Text: topic}, nil
	case strings.IndexByte(topic, f.Sep) >= 0:
		return wire.Prefix{}, f.errSeparator(topic)
	}
	return wire.Prefix{Text: topic, Sep: f.Sep, HasSep: true}, nil
}

func (f Format) errSeparator(topic string) error {
	// The clone keeps callers' topics from escaping to the heap.
	return fmt.Errorf("%w: %.80q contains the separator %q", ErrBadTopic, strings.Clone(topic), []byte{f.Sep})
}

// Split is the reverse of Prefix. A bare body has a nil topic.
func (f Format) Split(body []byte) (topic, payload []byte) {
	if !f.Raw {
		if i := bytes.IndexByte(body, f.Sep); i >= 0 {
			return body[:i:i], body[i+1:]
		}
	}
	return nil, body
}

// A Pattern is one topic, or every topic that starts with Text.
type Pattern struct {
	Text   string
	Prefix bool
}

// Parse reads patterns as users write them.
func (f Format) Parse(texts []string) ([]Pattern, error) {
	patterns := make([]Pattern, len(texts))
	for i, text := range texts {
		stem, prefix := strings.CutSuffix(text, "*")
		switch {
		case f.Raw:
			stem, prefix = text, true
		case strings.Contains(stem, "*"):
			return nil, fmt.Errorf("%w: in pattern %.80q, a * may only stand at the end", ErrBadTopic, text)
		case strings.IndexByte(stem, f.Sep) >= 0:
			return nil, f.errSeparator(text)
		}
		patterns[i] = Pattern{stem, prefix}
	}
	return patterns, nil
}

// A Set is a set of patterns. Matching costs one lookup for each distinct
// length of prefix, however many patterns there are. It is not safe for
// concurrent use. The zero value matches nothing.
type Set struct {
	exact, prefixes map[string]struct{}
	perLength       map[int]int
	lengths         []int // the keys of perLength, ascending
	all             bool

	// Messages tend to come in runs of one topic.
	last            []byte
	cached, verdict bool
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
	switch s.cached = false; {
	case !p.Prefix:
		s.exact[p.Text] = struct{}{}
	case !s.Has(p):
		s.prefixes[p.Text] = struct{}{}
		s.countLength(len(p.Text), 1)
	}
}

// Remove removes p, if it is there.
func (s *Set) Remove(p Pattern) {
	switch s.cached = false; {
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

// Match reports whether the set wants a message, as Split returns it.
func (s *Set) Match(topic, payload []byte) bool { return s.all || s.match(topic, payload) }

func (s *Set) match(topic, payload []byte) bool {
	if topic == nil {
		return s.Has(Pattern{}) || s.ShortestPrefix(payload) >= 0
	}
	if !s.cached || !bytes.Equal(topic, s.last) {
		_, exact := s.exact[string(topic)]
		s.last, s.cached, s.verdict = append(s.last[:0], topic...), true, exact || s.ShortestPrefix(topic) >= 0
	}
	return s.verdict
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
