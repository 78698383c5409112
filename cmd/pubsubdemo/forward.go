package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func forwardCommand() *cli.Command {
	return &cli.Command{
		Name:  "forward",
		Usage: "relay messages, with back-pressure",
		Description: `The relay opens --from once it has a subscriber (at once with --drop, --retain,
--store, or --to Redis or NATS). It confirms a message upstream once it is taken
downstream or, with --store or NATS, once it is stored. It passes on any gap, but for
Redis and NATS, where it only warns.

   pubsubdemo forward --from tcp://origin:56565 --to 'tcp://*:56566'
   pubsubdemo forward --from tcp://origin:56565 --to 'ws://*:8080' --topic 'price*' --drop --retain
   pubsubdemo forward --from 'tcp://*:56565' --from-listen --to 'tcp://*:56566' --store hub
   pubsubdemo forward --from redis://localhost:6379 --to ipc:///tmp/feed.sock
   pubsubdemo forward --from tcp://origin:56565 --to nats://localhost:4222/FEED --name bridge`,
		Flags: withCommonFlags(slices.Concat([]cli.Flag{
			&cli.StringSliceFlag{Name: "from", Usage: "`URL` of a publisher to dial", KeepSpace: true},
			&cli.StringSliceFlag{Name: "to", Usage: "`URL` to listen on for subscribers", KeepSpace: true},
			command.Switch("from-listen", "listen on --from instead"),
			command.Switch("to-dial", "dial --to instead"),
			startFlag(),
		}, patternFlags(), feedFlags())...),
		Action: forward,
	}
}

func forward(c *cli.Context) error {
	ctx, from, to := c.Context, c.StringSlice("from"), c.StringSlice("to")
	if len(from) == 0 || len(to) == 0 {
		return command.Usagef("forward needs --from and --to")
	}
	if slices.ContainsFunc(from, func(url string) bool { return slices.Contains(to, url) && !strings.HasSuffix(url, ":0") }) {
		return command.Usagef("--from and --to have the same address, so messages would go round for ever")
	}
	s, err := readSettings(c, slices.Concat(from, to)...)
	if err != nil {
		return err
	}
	// Mistakes on the --from side must show now, not when a subscriber comes.
	patterns, err := s.format.Parse(c.StringSlice("topic"))
	if err == nil && s.FilterAtSource {
		err = new(filter.Set).CheckRoom(patterns)
	}
	if err != nil {
		return command.Usagef("%w", err)
	}
	if _, err := s.forURLs(c, from, c.Bool("from-listen"), subscriberSwitches); err != nil {
		return err
	}
	downstream := s
	// A bridge into an engine also feeds clients that can't be counted, so it waits for none.
	downstream.Backlog = !isLive(c) && !hasEngine(to[0])
	pub, err := downstream.openPublisher(c, to, c.Bool("to-dial"))
	if err != nil {
		return err
	}
	stored := socket.Of(pub).Stored()
	if socket.Of(pub).Crashed() { // its subscribers will go on as if nothing had happened
		s.Start = pubsub.Start(socket.StartAt(outbox.Unbroken, 0))
	}
	if downstream.Backlog && !stored {
		err = command.Await(ctx, "a subscriber on "+pub.Addr(), 0, func(ctx context.Context) error { return pub.WaitSubscribers(ctx, 1) })
	}
	r := relay{pub: pub, live: isLive(c) && !stored, stored: stored}
	if err == nil {
		r.sub, err = s.openSubscriber(c, from, c.Bool("from-listen"))
	}
	if err != nil {
		return errors.Join(command.Cause(ctx, err), pub.Close())
	}
	mentionWait(ctx, r.sub)
	if address.Engine(to[0]) == address.Redis {
		command.Notef("Redis keeps nothing, so what is relayed while nobody subscribes there is lost")
	}
	defer mentionUnmatched(ctx, r.sub, s.format, func() bool {
		stats := pub.Stats()
		return stats.Accepted+stats.Discarded > 0
	})()
	return r.run(ctx)
}
