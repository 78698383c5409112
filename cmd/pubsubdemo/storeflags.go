package main

import (
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func storeFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "store", Usage: "keep the stream in `DIR`, where it outlives this process", TakesFile: true},
		&cli.StringFlag{Name: "store-size", Value: "1GiB", Usage: "the store's largest `SIZE`"},
		&cli.DurationFlag{Name: "store-age", Usage: "remove stored messages after `TIME`", DefaultText: "never"},
	}
}

func (s *settings) readStore(c *cli.Context, onNATS bool) error {
	size, err := humanize.ParseBytes(c.String("store-size"))
	switch s.Store = c.String("store"); {
	case strings.HasPrefix(s.Store, "--"), s.Store == "" && (c.IsSet("store") || !onNATS && (c.IsSet("store-size") || c.IsSet("store-age"))):
		return command.Usagef("--store needs a directory, and --store-size and --store-age need --store or a NATS address")
	case s.Store == "" && !c.IsSet("store-size"):
		s.StoreAge = c.Duration("store-age")
		return nil
	case err != nil || size < 4<<10 || size > 1<<62:
		return command.Usagef("--store-size is %q; want at least 4KiB, such as 500MB or 10GiB", c.String("store-size"))
	case c.Bool("drop"):
		return command.Usagef("with --store a subscriber that lags holds nobody up, so it can't go with --drop")
	case s.Raw && c.Bool("retain"):
		return command.Usagef("a store can't tell topics without a separator, so --store can't go with both --raw and --retain")
	}
	s.StoreBytes, s.StoreAge = int64(size), c.Duration("store-age")
	return nil
}

func startFlag() cli.Flag {
	return &cli.StringFlag{Name: "start", Usage: "`WHERE` to begin in a stored stream: oldest, a message's number, a time, or one ago such as -10m", DefaultText: "now"}
}

func parseStart(text string) (pubsub.Start, error) {
	if start, ok := map[string]pubsub.Start{"now": {}, "oldest": pubsub.Oldest}[text]; ok {
		return start, nil
	}
	if seq, err := strconv.ParseUint(text, 10, 63); err == nil && seq > 0 {
		return pubsub.AtSeq(seq), nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago < 0 {
		return pubsub.AtTime(time.Now().Add(ago)), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil && time.Until(t) > time.Minute {
			return pubsub.Start{}, command.Usagef("--start is %q, which is still to come; a time without a zone is local", text)
		} else if err == nil {
			return pubsub.AtTime(t), nil
		}
	}
	return pubsub.Start{}, command.Usagef("--start is %q; want oldest, a message's number from 1, a time such as 2026-01-31T14:05, or how long ago, such as -10m", text)
}
