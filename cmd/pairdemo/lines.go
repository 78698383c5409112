package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pair"
)

// Without --count, nothing says whether more is coming, on the link or on stdin.
// What is already under way gets this long to show.
const lastWords = 100 * time.Millisecond

// lines sends the lines of stdin and prints what arrives, until the peer has
// left or this side has nothing more to send or to wait for.
func (n *node) lines(ctx, signalled context.Context, count int) error {
	patient, cancel := command.Linger(ctx, socket.Of(n.sock))
	defer cancel()
	input, endsItself := command.Stdin(signalled)
	sendCtx, hadInput := ctx, false
	if endsItself {
		sendCtx = patient
	}
	read := make(chan error, 1) // how the input has ended
	sending := command.Background(func() error {
		err := textio.EachLine(input, n.maxSize, func(line []byte) error {
			hadInput = true
			return n.sock.Send(sendCtx, line)
		})
		read <- err
		return errors.Join(err, n.sock.WaitTaken(ctx))
	})

	lingering, stopReceiving := context.WithCancel(patient)
	defer stopReceiving()
	defer context.AfterFunc(signalled, n.sock.Drain)()
	enough := make(chan struct{})
	receiving := command.Background(func() error {
		var line []byte
		terminal := command.IsTerminal(os.Stdout)
		return n.tickets.Scan(lingering, func(_ *pair.Peer, _, payload []byte) (int64, error) {
			line = append(textio.AppendLine(line[:0], payload, terminal), '\n')
			mark, err := n.out.Add(line)
			if n.printed++; n.printed == count {
				close(enough)
			}
			return mark, err
		}, nil)
	})

	var done <-chan struct{} // enough, once the input is delivered
	for {
		select {
		case err := <-sending:
			switch sending = nil; {
			case ctx.Err() != nil: // the receiver is ending too
			case err != nil:
				if len(n.sock.Stats().Peers) > 0 && !errors.Is(err, pair.ErrLost) {
					stopReceiving() // but what a peer sent before it left is still printed
				}
				return errors.Join(err, ignoreCancel(<-receiving))
			case count > 0:
				done = enough
			case hadInput:
				done = enough
				time.AfterFunc(lastWords, func() { close(enough) })
			}
		case <-done:
			stopReceiving()
			return ignoreCancel(<-receiving)
		case ended := <-receiving:
			if ended == nil && signalled.Err() != nil {
				var unsent error
				if command.StdinIsFile() {
					unsent = command.InputCause(ctx, <-read)
				} else if endsItself {
					unsent = command.UnsentCause(patient, <-read)
				}
				return errors.Join(unsent, command.Cause(lingering, n.sock.WaitTaken(lingering)))
			}
			err := command.Cause(lingering, ended)
			if (ended == nil || errors.Is(ended, pair.ErrGap)) && sending != nil {
				select {
				case missed := <-sending: // it knows of any input that the peer missed
					err = errors.Join(err, missed)
				case <-time.After(lastWords):
				}
			}
			switch stats := n.sock.Stats(); {
			case ended == nil && n.printed < count:
				return errors.Join(err, fmt.Errorf("the peer left after %d of %d messages", n.printed, count))
			case errors.Is(err, command.ErrIdle) && n.printed >= count && stats.Waiting == 0 && len(stats.Peers) > 0:
				return nil
			}
			return err
		}
	}
}

func ignoreCancel(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
