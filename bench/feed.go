package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
)

// The feed is the main workload: market data on many topics of 15 to 25 bytes,
// which come in turn, with payloads of 32 to 96 bytes.
const feedPrefix, feedTopics = "md.", 2048

// sizeCycle is how many messages pass before the sizes repeat. It is too many for a
// processor's branch predictor to learn.
const sizeCycle = 1 << 14

var venues = []string{"eq.xetra", "eq.nyse", "fx.ebs", "fx.lmax", "fut.cme", "fut.eurex", "opt.cboe", "bond.mts"}

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// marketTopics returns n different topics.
func marketTopics(n int) (topics []string) {
	for r, seen := seeded(), map[string]bool{}; len(topics) < n; {
		topic := []byte(feedPrefix + venues[r.IntN(len(venues))] + ".")
		for size := 15 + r.IntN(11); len(topic) < size; {
			topic = append(topic, byte('A'+r.IntN(26)))
		}
		if !seen[string(topic)] {
			seen[string(topic)], topics = true, append(topics, string(topic))
		}
	}
	return topics
}

func (j *job) topics() []string {
	if j.Topics > 0 {
		return marketTopics(j.Topics)
	}
	return []string{strings.Repeat("t", max(j.TopicLen, 1))}
}

// sizes returns the payloads' sizes. Mixed ones are spread evenly over the powers
// of two, so most messages are small and most bytes are in large ones.
func (j *job) sizes() *[sizeCycle]int32 {
	sizes, r := new([sizeCycle]int32), seeded()
	for i := range sizes {
		size := j.Size
		if j.Mixed {
			size = max(8, (size-r.IntN(size/2))>>r.IntN(12))
		} else if j.Topics > 0 {
			size = size/2 + r.IntN(size+1)
		}
		sizes[i] = int32(size)
	}
	return sizes
}

// patterns returns what a subscriber asks for. Unless OneIn or Selective is set, that is every message.
func (j *job) patterns(subscriber int) (patterns []string) {
	topics := j.topics()
	switch {
	case j.Topics == 0:
		return topics
	case j.Wild: // each symbol on any venue, and some that don't exist
		for i := range max(j.Patterns, len(topics)) {
			parts := strings.Split(topics[i%len(topics)], ".")
			patterns = append(patterns, "md.*.*."+parts[3]+strings.Repeat("0", i/len(topics)))
		}
		return patterns
	case j.OneIn > 1, j.Selective:
		for i := subscriber; i < len(topics); i += cmp.Or(j.OneIn, j.Subscribers) {
			patterns = append(patterns, topics[i])
		}
		return patterns
	case j.Patterns == 0:
		return []string{feedPrefix + "*"}
	}
	// Half of the venues by prefix, and each topic of the others by name.
	patterns = []string{"md.eq.*", "md.fut.cme.*", "md.bond.*"}
	for _, topic := range topics {
		if strings.HasPrefix(topic, "md.fx.") || strings.HasPrefix(topic, "md.opt.") || strings.HasPrefix(topic, "md.fut.eurex.") {
			patterns = append(patterns, topic)
		}
	}
	// The rest are near misses of many lengths.
	for i := 0; len(patterns) < j.Patterns; i++ {
		patterns = append(patterns, fmt.Sprintf([]string{"%s.%d", "%.12s%d.*"}[i%2], topics[i%len(topics)], i))
	}
	return patterns
}

// writePlan writes a cycle of messages for a C peer: a size and a topic on each line.
func (j *job) writePlan(path string) error {
	var plan []byte
	topics := j.topics()
	for i, size := range j.sizes() {
		plan = fmt.Appendln(plan, size, topics[i%len(topics)])
	}
	return os.WriteFile(path, plan, 0o600)
}
