// Package intern copies topics and payloads to memory that the collector owns,
// without an allocation for each.
package intern

import (
	"bytes"
	"unsafe"
)

// A block is an allocation that many copies share.
type block struct {
	bytes []byte
	used  int
}

// add copies b. Blocks grow up to most, so that a quiet receiver stays small.
func (k *block) add(b []byte, most int) []byte {
	if len(b) > len(k.bytes)-k.used || k.bytes == nil {
		k.bytes, k.used = make([]byte, max(len(b), 64, min(4*len(k.bytes), most))), 0
	}
	free := k.bytes[k.used:]
	k.used += copy(free, b)
	return free[:len(b):len(b)]
}

// What is no longer than these is copied with what follows it, which needs no
// call, and no branch on its length.
type (
	shortTopic   = [32]byte
	shortPayload = [128]byte
)

// Strings share small blocks of their own, so that a map key pins no payloads.
// It is not safe for concurrent use. The zero value is ready.
type Strings struct {
	block
	last string
}

// Of copies b to a string.
func (s *Strings) Of(b []byte) string {
	if string(b) != s.last {
		text := s.add(b, 4<<10)
		s.last = unsafe.String(unsafe.SliceData(text), len(text)) // these bytes never change again
	}
	return s.last
}

// Messages keep their payloads in blocks of up to 32 KiB, unless they are large.
// It is not safe for concurrent use. The zero value is ready.
type Messages struct {
	topics   Strings
	payloads block
}

const payloadBlock = 32 << 10

// Payload copies a payload alone.
func (m *Messages) Payload(b []byte) []byte {
	if len(b) <= payloadBlock/8 {
		return m.payloads.add(b, payloadBlock)
	}
	return bytes.Clone(b)
}

// Parts are the offsets of a message's topic and payload.
type Parts struct{ Start, TopicEnd, Payload, End uint32 }

// Of copies a message out of a run. Appending to a payload never touches a neighbour.
func (m *Messages) Of(run []byte, at Parts) (topic string, payload []byte) {
	b, topicEnd, start, end := run[at.Start:], int(at.TopicEnd-at.Start), int(at.Payload-at.Start), int(at.End-at.Start)
	if t := &m.topics; topicEnd <= len(shortTopic{}) && len(b) >= len(shortTopic{}) && t.used+len(shortTopic{}) <= len(t.bytes) {
		to, text := (*shortTopic)(t.bytes[t.used:]), shortTopic(b)
		*to, t.used, topic = text, t.used+topicEnd, unsafe.String(&to[0], topicEnd)
	} else if topicEnd > 0 {
		topic = t.Of(b[:topicEnd])
	}
	if p, size := &m.payloads, end-start; size <= len(shortPayload{}) && start+len(shortPayload{}) <= len(b) && p.used+len(shortPayload{}) <= len(p.bytes) {
		to := (*shortPayload)(p.bytes[p.used:])
		copy(to[:], b[start:start+len(shortPayload{})])
		p.used += size
		return topic, to[:size:size]
	}
	return topic, m.Payload(b[start:end])
}
