package textio

import (
	"bytes"
	"cmp"
	"io"
	"sync"
)

const outputBuffer = 256 << 10

// An Output writes without delay, yet in large pieces: whenever its writer is
// free, it writes all that has gathered. It is safe for concurrent use.
type Output struct {
	w      io.Writer
	wrote  func(total int64)
	failed func(error)
	done   int64 // bytes written; the writing goroutine's

	mu      sync.Mutex // guards all below
	changed sync.Cond
	pending []byte
	writing bool
	closed  bool
	total   int64
	err     error
}

// NewOutput returns an Output that tells wrote how much w has taken, whenever its
// reader has stirred, and calls failed if a write fails.
func NewOutput(w io.Writer, wrote func(total int64), failed func(error)) *Output {
	o := &Output{w: w, wrote: wrote, failed: failed}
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
		if err = o.writePieces(p); err != nil {
			o.failed(err)
		}
	}
	o.mu.Lock()
	o.writing, o.err = false, err
	o.changed.Broadcast()
}

// writePieces never gives a pipe more than it has room for, so that a slow
// reader's progress shows. A piece ends with a line, if it has one.
func (o *Output) writePieces(p []byte) error {
	for len(p) > 0 {
		piece := p
		if room := awaitRoom(o.w, func() { o.wrote(o.done) }); room > 0 && room < len(p) {
			piece = p[:cmp.Or(bytes.LastIndexByte(p[:room], '\n')+1, room)]
		}
		if _, err := o.w.Write(piece); err != nil {
			return err
		}
		p, o.done = p[len(piece):], o.done+int64(len(piece))
		o.wrote(o.done)
	}
	return nil
}

// Add takes a copy of p, and waits while too much is pending. It returns how much
// it has taken in all, and the error of any earlier write.
func (o *Output) Add(p []byte) (total int64, err error) {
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
	return o.total, o.err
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
