package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/intern"
	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func clientCommand() *cli.Command {
	return &cli.Command{
		Name:  "client",
		Usage: "print the messages that match",
		Description: `On a gap in the stream the client warns, goes on, and exits 1 in the end.
A message counts as taken once it is written to stdout. A client that comes back
under its --name goes on where it stopped.

   pubsubdemo client --topic Weather --topic 'Fin*'
   pubsubdemo client --until-close --format payload > copy.txt
   pubsubdemo client --count 1 --timeout 5s --format json
   pubsubdemo client --name archive >> feed.log
   pubsubdemo client --start -10m
   pubsubdemo client --url tcp://replicas:56565 --all-addresses --topic 'md.*.*.SAP' --filter-at-source
   pubsubdemo client --url 'tcp://*:56565' --listen`,
		Flags: withSubscriberFlags(
			command.Count("count", 0, "exit after `N` messages; 0 is never"),
			command.Duration("timeout", 0, "exit after `TIME` without a message, failing if --count or --until-close is unmet; 0 is never"),
			command.Switch("until-close", "exit when the publishers have left"),
			startFlag(),
			&cli.StringFlag{Name: "format", Value: "text", Usage: "`FORMAT`: text, payload, json or hex"},
		),
		Action: client,
	}
}

func client(c *cli.Context) error {
	urls, count := c.StringSlice("url"), c.Int("count")
	s, err := readSettings(c, urls...)
	if err != nil {
		return err
	}
	format, err := newFormat(c.String("format"), s.format, command.IsTerminal(os.Stdout))
	if err != nil {
		return err
	}
	s.UntilClose = c.Bool("until-close")
	sub, err := s.openSubscriber(c, urls, c.Bool("listen"))
	if err != nil {
		return err
	}
	defer closeSubscriber(sub)

	defer context.AfterFunc(c.Context, sub.Drain)()
	working, fail := context.WithCancelCause(context.WithoutCancel(c.Context))
	defer fail(nil)
	out, tickets := command.Stdout(socket.Of(sub), fail)
	ctx, stop := command.WhileActive(working, c.Duration("timeout"), out.Activity)
	defer stop(nil)
	mentionWait(ctx, sub)

	var gaps command.Gaps
	var topics intern.Strings
	var lines []byte
	var flushed int64
	printed := 0
	unmatched := mentionUnmatched(ctx, sub, s.format, func() bool {
		written, _ := out.Activity()
		return written > 0
	})
	show := func(from *pubsub.Peer, topic, payload []byte) (int64, error) {
		lines = format(lines, pubsub.Message{Topic: topics.Of(topic), Payload: payload, Peer: from})
		mark := flushed + int64(len(lines))
		if printed++; printed == count {
			return mark, errEnough
		}
		return mark, nil
	}
	flush := func() error {
		flushed, _ = out.Add(lines) // a failure ends ctx
		lines = lines[:0]
		return nil
	}
	scan := func(ctx context.Context) error {
		return gaps.Pass(func() error { return tickets.Scan(ctx, show, flush) })
	}
	ended := scan(ctx)
	if errors.Is(command.Cause(ctx, ended), command.ErrIdle) {
		sub.Drain()       // which tells a quiet publisher from one that has died
		_ = scan(working) // the timeout stands, and a failed write comes again below
	}
	unmatched()
	if err := out.Close(); err != nil {
		if s.Name != "" && command.ReaderGone(err) { // its user counts on getting every message
			err = fmt.Errorf("the reader of stdout has gone; what it left unread counts as taken, so the next client named %q won't get that", s.Name)
		}
		return cmp.Or(gaps.Err(), err)
	}

	progress := fmt.Sprintf("%d of %d messages", printed, count)
	switch err = command.Cause(ctx, ended); {
	case errors.Is(ended, errEnough), ended == nil && c.Err() != nil:
		err = nil
	case ended == nil && printed < count:
		err = fmt.Errorf("the publishers left after %s", progress)
	case !errors.Is(err, command.ErrIdle):
	case count == 0 && !s.UntilClose:
		err = nil
	default:
		if count == 0 {
			progress = "no end of the stream"
		}
		err = fmt.Errorf("timed out after %v without a message, with %s%s", c.Duration("timeout"), progress, notice.Why(ended))
	}
	return errors.Join(err, gaps.Err())
}
