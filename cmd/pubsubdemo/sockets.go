package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize/english"
	"github.com/redis/go-redis/v9/logging"
	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/redis"
)

func urlFlag(usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: "url", Value: cli.NewStringSlice("tcp://127.0.0.1:56565"), Usage: usage, KeepSpace: true}
}

func patternFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "topic", Usage: "a topic, or a `PATTERN` that ends in *", DefaultText: "all", KeepSpace: true}
}

func feedFlags() []cli.Flag {
	return append([]cli.Flag{
		command.Switch("drop", "never wait: a subscriber that lags skips messages"),
		command.Switch("retain", "give each new subscriber the last message of every topic"),
	}, storeFlags()...)
}

func withCommonFlags(flags ...cli.Flag) []cli.Flag {
	return slices.Concat(flags, []cli.Flag{
		&cli.StringFlag{Name: "separator", Value: "|", Usage: "the `BYTE` between topic and payload; escapes such as \\x00 work"},
		command.Switch("raw", "no separator: topics are plain prefixes of the message"),
	}, command.LinkFlags())
}

// settings are what the common flags say.
type settings struct {
	pubsub.Config
	format filter.Format
}

func readSettings(c *cli.Context, urls ...string) (s settings, err error) {
	if s.Link, err = command.Link(c, urls...); err != nil {
		return s, err
	}
	separator := c.String("separator")
	if len(separator) > 1 {
		if separator == `\0` {
			separator = `\x00`
		}
		separator, _ = strconv.Unquote(`"` + separator + `"`) // a failure leaves it empty
	}
	switch s.Raw = c.Bool("raw"); {
	case len(separator) != 1:
		return s, command.Usagef("--separator is %q; want one byte, or an escape such as \\x00 or \\t", c.String("separator"))
	case s.Raw && c.IsSet("separator"):
		return s, command.Usagef("--raw has no separator, so it can't go with --separator")
	case !s.Raw:
		s.Separator = separator
	}
	s.format = filter.Format{Sep: separator[0], Raw: s.Raw}
	return s, nil
}

// isLive reports whether the feed goes on whoever listens.
func isLive(c *cli.Context) bool { return c.Bool("drop") || c.Bool("retain") }

// forURLs picks the engine, and checks what can be known before opening.
func (s settings) forURLs(c *cli.Context, urls []string, listen bool) (pubsub.Config, error) {
	if !slices.ContainsFunc(urls, command.UsesTLS) {
		s.TLS = nil // they are for a relay's other side
	}
	if slices.ContainsFunc(urls, address.IsRedis) {
		if len(urls) > 1 {
			return s.Config, command.Usagef("a Redis address can't be combined with others; use forward to bridge them")
		}
		if s.Store != "" {
			return s.Config, command.Usagef("subscribers on Redis can't read a store, so --store can't go with a Redis address to publish on")
		}
		logging.Disable() // the engine reports what matters
		s.Engine, s.Origins = redis.Engine{}, nil
		return s.Config, nil
	}
	for _, url := range urls {
		if err := command.CheckListener(c, url); listen && err != nil {
			return s.Config, err
		}
	}
	return s.Config, nil
}

type endpoints interface {
	Listen(context.Context, string) error
	Dial(context.Context, string) error
	Addrs() []string
	Close() error
}

// open makes a socket on the first URL and adds the others.
func open[S endpoints](ctx context.Context, urls []string, listen bool, first func(url string) (S, error)) (S, error) {
	s, err := first(urls[0])
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, pubsub.ErrBadTopic) {
		err = command.Usagef("%w", err)
	}
	if err != nil {
		return s, err
	}
	add := s.Dial
	if listen {
		add = s.Listen
	}
	for _, url := range urls[1:] {
		err = cmp.Or(err, add(ctx, url))
	}
	if err != nil {
		return s, errors.Join(err, s.Close())
	}
	if listen && !address.IsRedis(urls[0]) {
		for _, url := range s.Addrs() {
			command.Notef("listening on %s", url)
		}
	}
	return s, nil
}

func (s settings) openPublisher(c *cli.Context, urls []string, dial bool) (*pubsub.Publisher, error) {
	s.Reverse, s.Drop, s.Retain = dial, c.Bool("drop"), c.Bool("retain")
	if err := s.readStore(c); err != nil {
		return nil, err
	}
	cfg, err := s.forURLs(c, urls, !dial)
	if err != nil {
		return nil, err
	}
	return open(c.Context, urls, !dial, func(url string) (*pubsub.Publisher, error) { return cfg.NewPublisher(c.Context, url) })
}

func (s settings) openSubscriber(c *cli.Context, urls []string, listen bool) (*pubsub.Subscriber, error) {
	s.Reverse = listen
	cfg, err := s.forURLs(c, urls, listen)
	if err != nil {
		return nil, err
	}
	return open(c.Context, urls, listen, func(url string) (*pubsub.Subscriber, error) {
		return cfg.NewSubscriber(c.Context, url, c.StringSlice("topic")...)
	})
}

// mentionWait says so on stderr if a publisher is slow to come.
func mentionWait(ctx context.Context, sub *pubsub.Subscriber) {
	if !address.IsRedis(sub.Addr()) { // any Redis client can publish, counted or not
		go func() {
			_ = command.Await(ctx, "a publisher on "+sub.Addr(), 0, func(ctx context.Context) error { return sub.WaitPublishers(ctx, 1) })
		}()
	}
}

// An ending is how a command ends its stream.
type ending struct {
	gap       bool // messages are missing at the end
	continued bool // a successor is to go on
	live      bool // subscribers may leave as they please
	stored    bool // the store's next publisher is to send what is left
}

// waitTaken ends the stream, and waits for the subscribers as a pipe would.
func waitTaken(ctx context.Context, pub *pubsub.Publisher, e ending) error {
	s := socket.Of(pub)
	if e.gap && s.Stored() {
		_ = pub.BreakLinks(context.WithoutCancel(ctx)) // it waits only for the disk, whose failure Close reports
	} else if e.gap {
		_ = pub.BreakLinks(ctx) // Redis can't, and any other error comes again below
	}
	s.EndStream(e.continued)
	wait := s.WaitTaken
	if s.Config().Drop || e.stored { // it waits for nobody's program
		return nil
	} else if e.live {
		wait = s.WaitDone
	}
	return command.Cause(ctx, command.Await(ctx, "subscribers to take what is buffered", 0, wait))
}

// closePublisher closes, at once if ctx has ended, and accounts for what single
// subscribers have missed.
func closePublisher(ctx context.Context, pub *pubsub.Publisher) error {
	err := pub.Shutdown(ctx)
	stats := pub.Stats()
	if stats.Lost > 0 && err == nil {
		command.Notef("subscribers that left or stayed away missed at least %s", english.Plural(int(stats.Lost), "message", ""))
	}
	if s := socket.Of(pub); s.Stored() && stats.Waiting > 0 && err == nil {
		command.Notef("the store keeps %s that nobody has taken", messages(stats.Waiting))
	}
	if stats.Dropped > 0 {
		command.Warnf("lagging subscribers skipped %d messages", stats.Dropped)
	}
	return err
}
