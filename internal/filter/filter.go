// Package filter splits pub/sub bodies into topic and payload, and matches
// them against a subscriber's patterns.
package filter

import (
	"bytes"
	"errors"
	"fmt"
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

func (f Format) String() string {
	if f.Raw {
		return "no separator"
	}
	return fmt.Sprintf("the separator %q", []byte{f.Sep})
}

// Allows reports whether the format can carry a topic.
func (f Format) Allows(topic string) bool { return f.Raw || strings.IndexByte(topic, f.Sep) < 0 }

// Simple reports that Prefix would just put the separator after a topic, if that is so
// short that a loop beats a search. False proves nothing.
func (f Format) Simple(topic string) bool {
	if len(topic) > 6 || topic == "" || f.Raw {
		return false
	}
	for i := range len(topic) {
		if topic[i] == f.Sep {
			return false
		}
	}
	return true
}

// Check is Allows with an error.
func (f Format) Check(topic string) error {
	if f.Allows(topic) {
		return nil
	}
	return f.errSeparator(topic)
}

// Find returns where a body's separator is, or -1.
func (f Format) Find(body []byte) int {
	if f.Raw {
		return -1
	}
	return bytes.IndexByte(body, f.Sep)
}

// Join returns what goes before payload in a body with a topic that is allowed.
func (f Format) Join(topic string, payload []byte) wire.Prefix {
	return wire.Prefix{Text: topic, Sep: f.Sep, HasSep: !f.Raw && (topic != "" || f.splits(payload))}
}

// splits is not inlined, so that Join can be.
//
//go:noinline
func (f Format) splits(body []byte) bool { return f.Find(body) >= 0 }

// Prefix is Check and Join.
func (f Format) Prefix(topic string, payload []byte) (wire.Prefix, error) {
	return f.Join(topic, payload), f.Check(topic)
}

func (f Format) errSeparator(topic string) error {
	// The clone keeps callers' topics from escaping to the heap.
	return fmt.Errorf("%w: %.80q contains the separator %q", ErrBadTopic, strings.Clone(topic), []byte{f.Sep})
}

// Split is the reverse of Prefix. A bare body has a nil topic.
func (f Format) Split(body []byte) (topic, payload []byte) {
	if i := f.Find(body); i >= 0 {
		return body[:i:i], body[i+1:]
	}
	return nil, body
}
