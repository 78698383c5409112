package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pair"
)

// The server and the client differ only in who listens.
func nodeCommand(name, usage string, listen bool) *cli.Command {
	return &cli.Command{
		Name:  name,
		Usage: usage + ", send it stdin and print what it sends",
		Description: fmt.Sprintf(`It exits when the peer has left, or when its own input is delivered and --count
messages have arrived. With --stream it exits 0 only when both directions are complete.

   echo ping | pairdemo %[1]s --count 1
   tar c photos | pairdemo %[1]s --stream
   pairdemo %[1]s --stream < /dev/null | tar x`, name),
		Flags: append([]cli.Flag{
			&cli.StringFlag{Name: "url", Value: "tcp://127.0.0.1:54545", Usage: "`URL` of the link"},
			command.Count("count", 0, "stay until `N` messages have arrived"),
			command.Duration("timeout", 0, "give up after `TIME` without a peer, or with nothing moving; 0 is never"),
			command.Switch("stream", "move raw bytes instead of lines"),
			command.Switch("pair1", "speak PAIR1, nng's default, instead of PAIR0"),
		}, command.LinkFlags()...),
		Action: func(c *cli.Context) error { return run(c, listen) },
	}
}

// A node is one end of a conversation.
type node struct {
	sock    *pair.Socket
	out     *textio.Output
	tickets *socket.Tickets
	maxSize int
	printed int // lines
}

func run(c *cli.Context, listen bool) error {
	url, timeout := c.String("url"), c.Duration("timeout")
	if c.Bool("stream") && c.IsSet("count") {
		return command.Usagef("--stream has no messages to count")
	}
	if err := command.CheckURL(url); err != nil {
		return err
	}
	link, err := command.Link(c, url)
	if err != nil {
		return err
	}
	cfg := pair.Config{Link: link, Pair1: c.Bool("pair1"), UntilClose: true}
	open := cfg.Dial
	if listen {
		if open, err = cfg.Listen, command.CheckListener(c, url); err != nil {
			return err
		}
	}
	n := &node{maxSize: link.MaxSize}
	if n.sock, err = open(c.Context, url); err != nil {
		return err
	}
	if command.Monitor("pair", n.sock); listen {
		command.Notef("listening on %s", n.sock.Addr())
	}

	ctx, fail := context.WithCancelCause(c.Context)
	defer fail(nil)
	n.out, n.tickets = command.Stdout(socket.Of(n.sock), fail)
	err = command.Await(ctx, "a peer on "+n.sock.Addr(), timeout, func(ctx context.Context) error {
		if n.sock.Stats().Left > 0 { // it has come and gone already
			return nil
		}
		return n.sock.WaitPeer(ctx)
	})
	if err != nil {
		if err = command.InputCause(ctx, err); err == nil && c.Bool("stream") {
			err = errors.New("stopped before the transfer began")
		}
		return errors.Join(err, n.sock.Close())
	}
	ctx, stop := command.WhileActive(ctx, timeout, func() (int64, bool) {
		printed, busy := n.out.Activity()
		return printed + n.sock.Stats().Sent, busy
	})
	defer stop(nil)
	if c.Bool("stream") {
		err = n.stream(ctx)
	} else {
		err = n.lines(ctx, c.Context, c.Int("count"))
	}
	if errors.Is(err, command.ErrIdle) {
		err = fmt.Errorf("timed out: nothing moved for %v", timeout)
	}
	// After a failure the stream ends in a gap, so that the peer learns of it.
	closing, abort := context.WithCancel(context.Background())
	defer abort()
	if err == nil {
		err = n.out.Close() // what it writes is taken, and closing says so
	}
	if err != nil {
		abort()
	}
	lost := n.sock.Shutdown(closing)
	err = cmp.Or(err, lost)
	_ = n.out.Close() // after a failure it still writes what has come
	switch stats := n.sock.Stats(); {
	case c.Bool("stream") && command.ReaderGone(err):
		return command.ErrSilent
	case err != nil:
	case stats.Lost > 0:
		return fmt.Errorf("the peer left before %d messages were sent", stats.Lost)
	case !c.Bool("stream") && !c.IsSet("count") && c.Err() == nil && stats.Received > int64(n.printed):
		return errors.New("the input ended while the peer was still sending; give --count to stay for its messages")
	}
	return err
}
