package main

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/textio"
)

// These bound top's memory, whatever it is sent.
const (
	maxTopics  = 1000
	maxShown   = 200 // bytes of a topic or a payload
	historyLen = 10
)

// A meter counts traffic by topic. It is safe for concurrent use.
type meter struct {
	mu     sync.Mutex
	topics map[string]*counter
	last   *counter // of the previous message
	others counter  // the topics that found no room
	all    row
}

type counter struct {
	row
	topic                 string
	newMessages, newBytes int64 // since the last tick
	payload               []byte
}

// A row is a topic's figures as of a tick.
type row struct {
	label, latest   string
	messages, bytes int64
	rate, byteRate  float64
	history         [historyLen]float64
}

func newMeter() *meter {
	return &meter{topics: map[string]*counter{}, others: counter{row: row{label: "(all other topics)"}}, all: row{label: "(total)"}}
}

func (m *meter) count(topic, payload []byte) error {
	topic = topic[:min(len(topic), maxShown)]
	m.mu.Lock()
	c := m.last
	if c == nil || c.topic != string(topic) {
		c = m.find(topic)
	}
	c.newMessages++
	c.newBytes += int64(len(payload))
	c.payload = append(c.payload[:0], payload[:min(len(payload), maxShown)]...)
	m.mu.Unlock()
	return nil
}

func (m *meter) find(topic []byte) *counter {
	c := m.topics[string(topic)]
	if c == nil && len(m.topics) >= maxTopics {
		return &m.others
	}
	if c == nil {
		c = &counter{topic: string(topic)}
		c.label, m.topics[c.topic] = cmp.Or(textio.Printable(c.topic), "(no topic)"), c
	}
	m.last = c
	return c
}

// tick closes an interval, and returns the totals and the rows, busiest first.
func (m *meter) tick(elapsed time.Duration) (all row, rows []row) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var messages, bytes int64
	closeInterval := func(c *counter) {
		messages, bytes = messages+c.newMessages, bytes+c.newBytes
		c.advance(c.newMessages, c.newBytes, elapsed)
		c.newMessages, c.newBytes, c.latest = 0, 0, string(c.payload)
	}
	crowded := m.others.newMessages > 0
	closeInterval(&m.others)
	for topic, c := range m.topics {
		if closeInterval(c); crowded && c.rate == 0 { // an idle topic makes way
			m.others.messages, m.others.bytes = m.others.messages+c.messages, m.others.bytes+c.bytes
			delete(m.topics, topic)
		} else {
			rows = append(rows, c.row)
		}
	}
	if m.last = nil; m.others.messages > 0 {
		rows = append(rows, m.others.row)
	}
	slices.SortFunc(rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(b.rate, a.rate), cmp.Compare(b.messages, a.messages), cmp.Compare(a.label, b.label))
	})
	m.all.advance(messages, bytes, elapsed)
	return m.all, rows
}

func (r *row) advance(messages, bytes int64, elapsed time.Duration) {
	r.messages, r.bytes = r.messages+messages, r.bytes+bytes
	r.rate, r.byteRate = float64(messages)/elapsed.Seconds(), float64(bytes)/elapsed.Seconds()
	copy(r.history[:], r.history[1:])
	r.history[historyLen-1] = r.rate
}
