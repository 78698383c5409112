//go:build unix

package command

import (
	"context"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Stdin returns the input. If it is a pipe, what has been read can't be read again, so
// the reader ends by itself soon after a signal, and the caller is to send all of it.
func Stdin(signalled context.Context) (_ io.Reader, endsItself bool) {
	if info, err := os.Stdin.Stat(); err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 {
		return os.Stdin, false
	}
	return &pipe{signalled: signalled}, true
}

// A pipe is read up to the end of the line that is under way at a signal, so that
// its next reader starts at a whole one.
type pipe struct {
	signalled context.Context
	midLine   bool
	deadline  time.Time // for the rest of that line
}

func (p *pipe) Read(b []byte) (int, error) {
	const look, lastLineWithin = 100, 500 * time.Millisecond
	for ready := 0; ready <= 0; {
		if p.signalled.Err() != nil {
			if p.deadline.IsZero() {
				p.deadline = time.Now().Add(lastLineWithin)
			}
			if b = b[:min(len(b), 1)]; !p.midLine || time.Now().After(p.deadline) {
				return 0, io.EOF
			}
		}
		ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}, look) // after an interruption it looks again
	}
	n, err := os.Stdin.Read(b)
	if n > 0 {
		p.midLine = b[n-1] != '\n'
	}
	return n, err
}
