package filter

import (
	"bytes"
	"encoding/binary"
)

// A Sieve applies a format and a set to a stream of bodies. Messages tend to
// come in runs of one topic, so it remembers how the last body began: for one
// that begins alike, a comparison replaces the split and the lookups. It is
// not safe for concurrent use.
type Sieve struct {
	// The verdict on the last body.
	Wanted   bool
	TopicLen int
	HeadLen  int // where the payload starts

	Format Format
	Header int // bytes of a protocol's own that open each body

	// FirstUnwanted is the start of the first body that no pattern has matched.
	FirstUnwanted []byte

	set  Set
	head []byte
	// A head of up to eight bytes is compared as one word.
	word, mask uint64
	known      bool // the verdict holds for every body that starts with head
}

// RepeatsShort is the cheap part of Repeats. False proves nothing.
func (s *Sieve) RepeatsShort(body []byte) bool {
	return len(body) >= 8 && binary.LittleEndian.Uint64(body)&s.mask == ^s.word
}

// Repeats reports whether the last verdict holds for body. If not, call Judge.
func (s *Sieve) Repeats(body []byte) bool { return s.known && bytes.HasPrefix(body, s.head) }

// Judge gives the verdict on a body that has at least its header.
func (s *Sieve) Judge(body []byte) {
	topic, payload := s.Format.Split(body[s.Header:])
	s.Wanted, s.TopicLen, s.HeadLen = s.set.Match(topic, payload) || s.reject(body), len(topic), len(body)-len(payload)
	s.head, s.known = append(s.head[:0], body[:s.HeadLen]...), topic != nil || s.Format.Raw && s.set.all
	if s.word, s.mask = 0, 0; s.known && s.HeadLen <= 8 && len(body) >= 8 {
		s.mask = 1<<(8*s.HeadLen) - 1
		s.word = ^(binary.LittleEndian.Uint64(body) & s.mask) // inverted, so that zero matches nothing
	}
}

// Edit returns the set, for changing.
func (s *Sieve) Edit() *Set {
	s.known, s.word, s.mask = false, 0, 0
	return &s.set
}

// WantsAll reports whether the set matches every body.
func (s *Sieve) WantsAll() bool { return s.set.all }

// Wants judges a body and leaves the last verdict alone. One that lacks its
// header is wanted, so that it is reported.
func (s *Sieve) Wants(body []byte) bool {
	if s.Repeats(body) {
		return s.Wanted
	}
	return len(body) < s.Header || s.set.Match(s.Format.Split(body[s.Header:])) || s.reject(body)
}

func (s *Sieve) reject(body []byte) (wanted bool) {
	if s.FirstUnwanted == nil {
		s.FirstUnwanted = append([]byte{}, body[:min(len(body), 1<<10)]...)
	}
	return false
}
