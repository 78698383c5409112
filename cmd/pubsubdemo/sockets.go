package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"

	natsgo "github.com/nats-io/nats.go"
	"github.com/redis/go-redis/v9/logging"
	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/metrics"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/nats"
	_ "github.com/mangrove-sp/mangrove/pubsub/redis"
)

func urlFlag(usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: "url", Value: cli.NewStringSlice("tcp://127.0.0.1:56565"), Usage: usage, KeepSpace: true}
}

func patternFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "topic", Usage: "a topic, or a `PATTERN` such as 'Fin*' or 'md.*.*.SAP'", DefaultText: "all", KeepSpace: true},
		command.Switch("filter-at-source", "have the publishers send only what --topic matches"),
	}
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
		command.Switch("all-addresses", "dial every address of a name, and follow its changes"),
		command.Switch("raw", "no separator: topics are plain prefixes of the message"),
	}, command.LinkFlags())
}

func withSubscriberFlags(flags ...cli.Flag) []cli.Flag {
	first := []cli.Flag{urlFlag("`URL` to dial"), command.Switch("listen", "listen for publishers that dial")}
	return withCommonFlags(slices.Concat(first, patternFlags(), flags)...)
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
	if c.IsSet("start") {
		if s.Start, err = parseStart(c.String("start")); err != nil {
			return s, err
		}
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
	s.format, s.FilterAtSource = filter.Format{Sep: separator[0], Raw: s.Raw}, c.Bool("filter-at-source")
	if s.FilterAtSource && s.PlainSP {
		return s, command.Usagef("a plain link carries no patterns, so --filter-at-source can't go with --plain")
	} else if c.Bool("all-addresses") && !slices.ContainsFunc(dialled(c), hasHost) {
		return s, command.Usagef("--all-addresses needs a tcp://, tls+tcp://, ws:// or wss:// address that is dialled")
	}
	return s, nil
}

// isLive reports whether the feed goes on whoever listens.
func isLive(c *cli.Context) bool { return c.Bool("drop") || c.Bool("retain") }

// The switches of each side that only SP can honour.
var (
	publisherSwitches  = []string{"dial", "to-dial", "drop", "retain", "raw"}
	subscriberSwitches = []string{"listen", "from-listen", "until-close", "raw"}
)

// forURLs picks the engine, and checks what can be known before opening.
func (s settings) forURLs(c *cli.Context, urls []string, listen bool, switches []string) (pubsub.Config, error) {
	if !slices.ContainsFunc(urls, command.UsesTLS) {
		s.TLS = nil // they are for a relay's other side
	}
	if slices.ContainsFunc(urls, hasEngine) {
		switch engine, given := address.Engine(urls[0]), slices.IndexFunc(switches, c.Bool); {
		case len(urls) > 1:
			return s.Config, command.Usagef("a Redis or NATS address can't be combined with others; use forward to bridge them")
		case given >= 0:
			return s.Config, command.Usagef("Redis and NATS can't honour --%s", switches[given])
		case s.Store != "":
			return s.Config, command.Usagef("subscribers on Redis or NATS can't read a store, so --store can't go with such an address to publish on")
		case engine == address.Redis:
			logging.Disable() // the engine reports what matters
		case os.Getenv("NATS_CREDS") != "":
			s.Engine = nats.Engine{Options: []natsgo.Option{natsgo.UserCredentials(os.Getenv("NATS_CREDS"))}}
		}
		s.Origins = nil
		return s.Config, nil
	}
	for _, url := range urls {
		if err := command.CheckListener(c, url); listen && err != nil {
			return s.Config, err
		}
	}
	return s.Config, nil
}

func hasEngine(url string) bool { return address.Engine(url) != "" }

// onNATS reports whether a publisher's stream is kept by JetStream, which takes the place of a backlog and a store.
func onNATS(urls []string) bool { return address.Engine(urls[0]) == address.NATS }

// hasHost reports whether --all-addresses can apply to a URL.
func hasHost(url string) bool {
	addr, _ := address.Parse(url)
	return addr.IsRemote()
}

// dialled returns the URLs that a command's flags make it dial.
func dialled(c *cli.Context) (urls []string) {
	for flag, dials := range map[string]bool{
		"url": c.Bool("dial") || c.Command.Name != "server" && !c.Bool("listen"), "from": !c.Bool("from-listen"), "to": c.Bool("to-dial"),
	} {
		if dials {
			urls = append(urls, c.StringSlice(flag)...)
		}
	}
	return urls
}

type endpoints interface {
	metrics.Socket
	Listen(context.Context, string) error
	Dial(context.Context, string) error
	DialAll(context.Context, string) error
	Addrs() []string
	Close() error
}

// open makes a socket with these URLs. Only an engine's goes to the constructor.
func open[S endpoints](c *cli.Context, role string, urls []string, listen bool, create func(url string) (S, error)) (S, error) {
	engineURL := ""
	if hasEngine(urls[0]) {
		engineURL, urls = urls[0], nil
	}
	s, err := create(engineURL)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, pubsub.ErrBadTopic) {
		err = command.Usagef("%w", err)
	}
	if err != nil {
		return s, err
	}
	for _, url := range urls {
		add := s.Dial
		if listen {
			add = s.Listen
		} else if c.Bool("all-addresses") && hasHost(url) {
			add = s.DialAll
		}
		if err := add(c.Context, url); err != nil {
			return s, errors.Join(err, s.Close())
		}
	}
	if command.Monitor(role, s); listen && engineURL == "" {
		for _, url := range s.Addrs() {
			command.Notef("listening on %s", url)
		}
	}
	return s, nil
}

func (s settings) openPublisher(c *cli.Context, urls []string, dial bool) (*pubsub.Publisher, error) {
	s.Drop, s.Retain = c.Bool("drop"), c.Bool("retain")
	if err := s.readStore(c, onNATS(urls)); err != nil {
		return nil, err
	}
	cfg, err := s.forURLs(c, urls, !dial, publisherSwitches)
	if err != nil {
		return nil, err
	}
	return open(c, "publisher", urls, !dial, func(url string) (*pubsub.Publisher, error) { return cfg.NewPublisher(c.Context, url) })
}

func (s settings) openSubscriber(c *cli.Context, urls []string, listen bool) (*pubsub.Subscriber, error) {
	cfg, err := s.forURLs(c, urls, listen, subscriberSwitches)
	if err != nil {
		return nil, err
	}
	return open(c, "subscriber", urls, listen, func(url string) (*pubsub.Subscriber, error) {
		return cfg.NewSubscriber(c.Context, url, c.StringSlice("topic")...)
	})
}

// mentionWait says so on stderr if a publisher is slow to come.
func mentionWait(ctx context.Context, sub *pubsub.Subscriber) {
	if !hasEngine(sub.Addr()) { // any client of its server can publish, counted or not
		go func() {
			_ = command.Await(ctx, "a publisher on "+sub.Addr(), 0, func(ctx context.Context) error { return sub.WaitPublishers(ctx, 1) })
		}()
	}
}
