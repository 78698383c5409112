package main

import (
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// unmatchedPatience is how long a client filters out everything before it says so.
const unmatchedPatience = 2 * time.Second

var everything = filter.Pattern{Prefix: true}

// A sampler tells the user of a client whose patterns match nothing. A socket
// keeps no trace of what it filters out, so the sampler has it let the first
// message through, whatever that is, and applies the patterns to that one itself.
type sampler struct {
	waiting bool // the next message must go through wants
	mention func()

	sub      *pubsub.Subscriber
	out      *textio.Output
	body     filter.Format
	patterns filter.Set
}

func newSampler(sub *pubsub.Subscriber, out *textio.Output, body filter.Format, patterns []string) *sampler {
	s := &sampler{mention: func() {}, sub: sub, out: out, body: body}
	parsed, _ := body.Parse(patterns) // the subscriber has accepted them
	for _, p := range parsed {
		s.patterns.Add(p)
	}
	socket.Of(sub).Edit(func(set *filter.Set) {
		s.waiting = !set.Has(everything)
		set.Add(everything)
	})
	return s
}

// wants gives the filtering back to the socket, and judges the first message.
func (s *sampler) wants(topic, payload []byte) bool {
	s.waiting = false
	socket.Of(s.sub).Edit(func(set *filter.Set) { set.Remove(everything) })
	example := fmt.Sprintf("has the topic %.80q", topic)
	if prefix, _ := s.body.Prefix(string(topic), payload); !prefix.HasSep {
		topic, example = nil, fmt.Sprintf("has no topic, and starts %.40q", payload)
	}
	if s.patterns.Match(topic, payload) {
		return true
	}
	s.mention = sync.OnceFunc(func() {
		if printed, _ := s.out.Activity(); printed == 0 {
			arrived := english.Plural(int(s.sub.Stats().Filtered)+1, "message", "")
			command.Notef("--topic has filtered out everything so far (%s); the first %s", arrived, example)
		}
	})
	time.AfterFunc(unmatchedPatience, s.mention)
	return false
}
