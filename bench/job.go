package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mangrove-sp/mangrove/pubsub"
)

// A job is one measurement, as both of its processes are told it.
type job struct {
	Lib   string // a key of libs or solos, or a C peer
	Kind  string // "pubsub", "pair", "rtt", "jobs" or "calls"
	API   string // how our receiver takes messages
	URL   string
	Certs string // a folder, for TLS and for a store

	Count, Size, Subscribers int
	Queue, Batch             int // a peer's tuning; for us, Batch selects PublishBatch

	Mixed               bool // sizes vary from 8 bytes to Size
	Topics              int  // of the feed, whose sizes vary around Size; with 0 there is one topic
	TopicLen            int
	Patterns            int    // at least so many, both exact and prefixes
	OneIn               int    // the filter passes one message in so many
	Wild                bool   // the patterns have inner stars
	Selective, AtSource bool   // each subscriber wants its own share of the topics, and gets Count messages
	Bystanders          int    // further subscribers, which want nothing
	Bandwidth           string // of a narrow link, as tc writes it
	Publishers, Callers int    // goroutines
	Interval            time.Duration
	Ballast             int           // bytes of live heap in the receiver
	Procs               int           // GOMAXPROCS
	RoundTrip           time.Duration // of a long link
	Pinned              bool          // each process to a core of its own
	Plain, ManualAck    bool
	Stored, Retain      bool
	Replay              bool // the receivers come when all is stored
	Processes           int  // among which the subscribers are spread
	NoSharing           bool // keeps an ipc link on its socket
}

// A result maps metrics to values: "rate" in messages a second, "p50" and
// "p99" in microseconds, and so on.
type result map[string]float64

func (j *job) scheme() string {
	scheme, _, _ := strings.Cut(j.URL, ":")
	return scheme
}

func (j *job) published() int {
	if j.Selective {
		return j.Count * j.Subscribers
	}
	return j.Count
}

// publish numbers the messages of one sending goroutine. With an interval it
// paces them, and adds the time of sending.
func (j *job) publish(lane int, send func(topic string, payload []byte) error) error {
	payload, topics, sizes := j.payload(), j.topics(), j.sizes()
	start, t := time.Now(), 0
	for i := range uint64(j.published() / max(j.Publishers, 1)) {
		binary.LittleEndian.PutUint64(payload, i|uint64(lane)<<laneShift)
		if j.Interval > 0 {
			time.Sleep(time.Until(start.Add(time.Duration(i) * j.Interval)))
			binary.LittleEndian.PutUint64(payload[8:], uint64(time.Now().UnixNano()))
		}
		if err := send(topics[t], payload[:sizes[i%sizeCycle]]); err != nil {
			return err
		}
		if t++; t == len(topics) {
			t = 0
		}
	}
	return nil
}

// publishBatches is publish in batches of Batch messages.
func (j *job) publishBatches(send func([]pubsub.Message) error) (err error) {
	batch, topics, sizes := make([]pubsub.Message, j.Batch), j.topics(), j.sizes()
	for k := range batch {
		batch[k].Payload = j.payload()
	}
	for i, t := 0, 0; i < j.published() && err == nil; err = send(batch) {
		batch = batch[:min(len(batch), j.published()-i)]
		for k := range batch {
			m := &batch[k]
			m.Topic, m.Payload = topics[t], m.Payload[:sizes[uint(i)%sizeCycle]]
			binary.LittleEndian.PutUint64(m.Payload, uint64(i))
			if i, t = i+1, t+1; t == len(topics) {
				t = 0
			}
		}
	}
	return err
}

func (j *job) payload() []byte {
	if j.Topics > 0 {
		return bytes.Repeat([]byte("x"), j.Size*3/2)
	}
	return bytes.Repeat([]byte("x"), max(j.Size, 8))
}

const laneShift = 56

// A checker verifies the count, order and size of what one subscriber gets.
type checker struct {
	*job
	sizes  *[sizeCycle]int32
	next   [256]uint64 // for each sending goroutine
	step   uint64
	left   int
	first  time.Time
	begun  bool
	delays []float64
}

func newChecker(j *job, sizes *[sizeCycle]int32) *checker {
	step, lanes := max(j.OneIn, 1), max(j.Publishers, 1)
	return &checker{job: j, sizes: sizes, step: uint64(step), left: (j.Count/lanes*lanes + step - 1) / step}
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
	if len(payload) != int(c.sizes[number%sizeCycle]) {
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
