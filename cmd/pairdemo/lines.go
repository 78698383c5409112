package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pair"
)

// lines sends the lines of stdin and prints what arrives, until the peer has
// left or this side has nothing more to send or to wait for.
func (n node) lines(ctx context.Context, count int) error {
	hadInput := false
	sending := command.Background(func() error {
		err := textio.EachLine(os.Stdin, n.maxSize, func(line []byte) error {
			hadInput = true
			return n.sock.Send(ctx, line)
		})
		return errors.Join(err, n.sock.Flush(ctx))
	})

	receiveCtx, stopReceiving := context.WithCancel(ctx)
	defer stopReceiving()
	received, enough := 0, make(chan struct{})
	if count == 0 {
		close(enough)
	}
	receiving := command.Background(func() error {
		var line []byte
		terminal := command.IsTerminal(os.Stdout)
		return n.sock.Scan(receiveCtx, func(payload []byte) error {
			line = append(textio.AppendLine(line[:0], payload, terminal), '\n')
			_, err := n.out.Write(line)
			if received++; received == count {
				close(enough)
			}
			return err
		})
	})

	var done <-chan struct{} // enough, once the input is delivered
	for {
		select {
		case err := <-sending:
			if err != nil && ctx.Err() == nil {
				// What a peer sent before it left is still printed.
				if errors.Is(err, pair.ErrTooLarge) || len(n.sock.Stats().Peers) > 0 && !errors.Is(err, pair.ErrLost) {
					stopReceiving()
				}
				return errors.Join(err, ignoreCancel(<-receiving))
			}
			if err == nil && (hadInput || count > 0) {
				done = enough
			}
		case <-done:
			stopReceiving()
			return ignoreCancel(<-receiving)
		case ended := <-receiving:
			err := command.Cause(ctx, ended)
			switch {
			case ended == nil && received < count:
				return fmt.Errorf("the peer left after %d of %d messages", received, count)
			case errors.Is(err, command.ErrIdle) && received >= count && n.sock.Stats().Waiting == 0:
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
