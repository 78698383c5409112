package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A job is one measurement, as both of its processes are told it.
type job struct {
	Lib   string // a key of libs or solos, or a C peer
	Kind  string // "pubsub", "pair" or "rtt"
	API   string // how our receiver takes messages
	URL   string
	Certs string // a folder, for TLS

	Count, Size, Subscribers int
	Queue, Batch             int // a peer's tuning

	Mixed            bool // sizes vary from 8 bytes to Size
	Topics           int  // published in turn
	TopicLen         int
	Patterns         int
	OneIn            int // the filter passes one message in so many
	Publishers       int // goroutines
	Interval         time.Duration
	Ballast          int           // bytes of live heap in the receiver
	Procs            int           // GOMAXPROCS
	RoundTrip        time.Duration // of a long link
	Plain, ManualAck bool
}

// A result maps metrics to values: "rate" in messages a second, "p50" and
// "p99" in microseconds, and so on.
type result map[string]float64

func (j *job) scheme() string {
	scheme, _, _ := strings.Cut(j.URL, ":")
	return scheme
}

// sizeOf is the size of a message. Mixed sizes are spread evenly over the
// powers of two, so most messages are small and most bytes are in large ones.
func (j *job) sizeOf(number uint64) int {
	if !j.Mixed {
		return j.Size
	}
	h := number * 0x9e3779b97f4a7c15
	return max(8, (j.Size-int(h>>20)%(j.Size/2))>>(h>>60%12))
}

func (j *job) topics() []string {
	if j.Topics <= 1 && j.OneIn <= 1 {
		return []string{strings.Repeat("t", max(j.TopicLen, 1))}
	}
	topics := make([]string, max(j.Topics, j.OneIn))
	for i := range topics {
		topics[i] = fmt.Sprintf("topic.%05d", i)
	}
	return topics
}

func (j *job) patterns() (patterns []string) {
	if j.OneIn > 1 || j.scheme() == "redis" { // as go-redis does: a glob costs the server more
		return j.topics()[:1]
	}
	for i := range j.Patterns {
		patterns = append(patterns, fmt.Sprintf([]string{"topic.%05d", "other.%d*"}[i%2], i))
	}
	if j.Patterns > 0 {
		patterns[0] = j.topics()[0]
	}
	return patterns
}

// publish numbers the messages of one sending goroutine. With an interval it
// paces them, and adds the time of sending.
func (j *job) publish(lane int, send func(topic string, payload []byte) error) error {
	payload, topics := []byte(strings.Repeat("x", j.Size)), j.topics()
	start, t := time.Now(), 0
	for i := range uint64(j.Count / max(j.Publishers, 1)) {
		if j.Size >= 8 {
			binary.LittleEndian.PutUint64(payload, i|uint64(lane)<<laneShift)
		}
		if j.Interval > 0 {
			time.Sleep(time.Until(start.Add(time.Duration(i) * j.Interval)))
			binary.LittleEndian.PutUint64(payload[8:], uint64(time.Now().UnixNano()))
		}
		if err := send(topics[t], payload[:j.sizeOf(i)]); err != nil {
			return err
		}
		if t++; t == len(topics) {
			t = 0
		}
	}
	return nil
}

const laneShift = 56

// A checker verifies the count, order and size of what one subscriber gets.
type checker struct {
	*job
	next   [256]uint64 // for each sending goroutine
	step   uint64
	left   int
	first  time.Time
	begun  bool
	delays []float64
}

func newChecker(j *job) *checker {
	step, lanes := max(j.OneIn, 1), max(j.Publishers, 1)
	return &checker{job: j, step: uint64(step), left: (j.Count/lanes*lanes + step - 1) / step}
}

var errDone = errors.New("all messages have arrived")

// check returns errDone after the last message.
func (c *checker) check(payload []byte) error {
	if !c.begun {
		c.begun, c.first = true, time.Now()
	}
	var number uint64
	if len(payload) >= 8 {
		stamp := binary.LittleEndian.Uint64(payload)
		next := &c.next[stamp>>laneShift]
		if number = stamp & (1<<laneShift - 1); number != *next {
			return fmt.Errorf("got message %d instead of %d", number, *next)
		}
		*next += c.step
	}
	if len(payload) != c.sizeOf(number) {
		return fmt.Errorf("message %d has %d bytes", number, len(payload))
	}
	if c.Interval > 0 {
		c.delays = append(c.delays, float64(time.Now().UnixNano()-int64(binary.LittleEndian.Uint64(payload[8:])))/1e3)
	}
	if c.left--; c.left == 0 {
		return errDone
	}
	return nil
}

func percentiles(micros []float64) result {
	slices.Sort(micros)
	return result{"p50": micros[len(micros)/2], "p99": micros[len(micros)*99/100]}
}
