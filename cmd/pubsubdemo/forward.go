package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/intern"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func forwardCommand() *cli.Command {
	return &cli.Command{
		Name:  "forward",
		Usage: "relay messages, with back-pressure",
		Description: `The relay opens --from once it has a subscriber (at once with --drop or --retain).
After a gap upstream it breaks its downstream links, so that they learn of it too.

   pubsubdemo forward --from tcp://origin:56565 --to 'tcp://*:56566'
   pubsubdemo forward --from tcp://origin:56565 --to 'ws://*:8080' --topic 'price*' --drop --retain
   pubsubdemo forward --from redis://localhost:6379 --to ipc:///tmp/feed.sock`,
		Flags: withCommonFlags(slices.Concat([]cli.Flag{
			&cli.StringSliceFlag{Name: "from", Usage: "`URL` of a publisher to dial", KeepSpace: true},
			&cli.StringSliceFlag{Name: "to", Usage: "`URL` to listen on for subscribers", KeepSpace: true},
			command.Switch("from-listen", "listen on --from instead"),
			command.Switch("to-dial", "dial --to instead"),
			patternFlag(),
		}, feedFlags())...),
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
	if _, err := s.format.Parse(c.StringSlice("topic")); err != nil {
		return command.Usagef("%w", err)
	}
	if _, err := s.forURLs(c, from, c.Bool("from-listen")); err != nil {
		return err
	}
	downstream := s
	downstream.Backlog = keepsBacklog(c, to)
	pub, err := downstream.openPublisher(c, to, c.Bool("to-dial"))
	if err != nil {
		return err
	}
	if downstream.Backlog {
		err = command.Await(ctx, "a subscriber on "+pub.Addr(), 0, func(ctx context.Context) error { return pub.WaitSubscribers(ctx, 1) })
	}
	r := relay{pub: pub}
	if err == nil {
		r.sub, err = s.openSubscriber(c, from, c.Bool("from-listen"))
	}
	if err == nil {
		mentionWait(ctx, r.sub)
		err = command.Cause(ctx, r.run(ctx))
		err = errors.Join(err, r.stop())
	}
	return errors.Join(command.Cause(ctx, err), closePublisher(pub), r.gaps.Err())
}

type relay struct {
	sub     *pubsub.Subscriber
	pub     *pubsub.Publisher
	topics  intern.Strings
	gaps    command.Gaps
	relayed int64
}

// After a break, subscribers that are still there come back well within this.
const comeBack = time.Second

func (r *relay) run(ctx context.Context) error {
	pub := r.pub
	for {
		err := r.sub.Scan(ctx, func(topic, payload []byte) error {
			err := pub.Publish(ctx, r.topics.Of(topic), payload)
			if err == nil {
				r.relayed++
			}
			return err
		})
		if !errors.Is(err, pubsub.ErrGap) {
			return err
		}
		r.gaps.Warn(err)
		subscribers := len(pub.Stats().Peers)
		if err := pub.BreakLinks(ctx); errors.Is(err, errors.ErrUnsupported) {
			command.Warnf("%v", err)
			continue
		} else if err != nil {
			return err
		}
		// Otherwise the first to return would start the stream without the rest.
		wait, cancel := context.WithTimeout(ctx, comeBack)
		_ = pub.WaitSubscribers(wait, subscribers) // those who stay away have had their gap
		cancel()
	}
}

// stop closes the upstream side. If that discards messages, the subscribers
// must not take the relay's end for the end of the stream.
func (r *relay) stop() error {
	_ = r.sub.Close() // a subscriber's Close has nothing to report
	stats := r.sub.Stats()
	unsent := stats.Received - stats.Filtered - r.relayed
	if unsent == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), comeBack)
	defer cancel()
	_ = r.pub.Flush(ctx) // Shutdown reports what is left
	cancel()
	_ = r.pub.Shutdown(ctx) // closePublisher gets the same result
	return fmt.Errorf("stopped in mid-stream, with %d messages read and not relayed", unsent)
}
