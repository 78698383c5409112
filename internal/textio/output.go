package textio

import (
	"io"
	"sync"
)

const outputBuffer = 256 << 10

// An Output writes without delay, yet in large pieces: whenever its writer is
// free, it writes all that has gathered. It is safe for concurrent use.
type Output struct {
	w      io.Writer
	failed func(error)

	mu      sync.Mutex // guards all below
	changed sync.Cond
	pending []byte
	writing bool
	closed  bool
	total   int64
	err     error
}

// NewOutput returns an Output that calls failed if a write to w fails.
func NewOutput(w io.Writer, failed func(error)) *Output {
	o := &Output{w: w, failed: failed}
	o.changed.L = &o.mu
	go o.run()
	return o
}

func (o *Output) run() {
	var spare []byte
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.closed || len(o.pending) > 0 {
		if len(o.pending) == 0 || o.writing {
			o.changed.Wait()
			continue
		}
		spare, o.pending = o.pending, spare[:0]
		o.write(spare)
	}
}

func (o *Output) write(p []byte) {
	err := o.err
	o.writing = true
	o.changed.Broadcast()
	o.mu.Unlock()
	if err == nil {
		if _, err = o.w.Write(p); err != nil {
			o.failed(err)
		}
	}
	o.mu.Lock()
	o.writing, o.err = false, err
	o.changed.Broadcast()
}

// Write takes a copy of p, and waits while too much is pending. It returns the
// error of any earlier write.
func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	large := len(p) >= outputBuffer/8 // not worth copying
	for len(o.pending) >= outputBuffer || large && (o.writing || len(o.pending) > 0) {
		o.changed.Wait()
	}
	if o.total += int64(len(p)); large {
		o.write(p)
	} else if o.pending = append(o.pending, p...); len(o.pending) == len(p) {
		o.changed.Broadcast()
	}
	return len(p), o.err
}

// Activity returns how many bytes have been taken, and whether some are unwritten.
func (o *Output) Activity() (total int64, busy bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.total, o.writing || len(o.pending) > 0
}

// Close waits until everything is written.
func (o *Output) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.changed.Broadcast()
	for o.writing || len(o.pending) > 0 {
		o.changed.Wait()
	}
	return o.err
}
