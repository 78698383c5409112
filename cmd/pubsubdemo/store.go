package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/store"
	"github.com/mangrove-sp/mangrove/internal/textio"
)

func storeCommand() *cli.Command {
	return &cli.Command{
		Name:      "store",
		Usage:     "show what a store holds, and how far behind each name is",
		ArgsUsage: "DIR",
		Description: `Looking changes nothing, and works while a publisher uses the store. The
places that it shows are then up to half a second old.

   pubsubdemo store /var/spool/feed
   pubsubdemo store /var/spool/feed --dump | grep Weather
   pubsubdemo store /var/spool/feed --forget retired-service`,
		Flags: []cli.Flag{
			command.Switch("dump", "print each message with its number and time"),
			&cli.StringFlag{Name: "forget", Usage: "remove the place of `NAME`; the store must not be in use"},
		},
		Action: inspect,
	}
}

func inspect(c *cli.Context) error {
	switch {
	case c.NArg() != 1:
		return command.Usagef("store takes one directory")
	case strings.Contains(c.Args().First(), "://"):
		return command.Usagef("store takes a directory, and %s is an address", address.Redact(c.Args().First()))
	case c.IsSet("forget") && c.Bool("dump"):
		return command.Usagef("give --dump or --forget, not both")
	case c.IsSet("forget"):
		err := store.Forget(c.Args().First(), c.String("forget"))
		if errors.Is(err, store.ErrInUse) {
			err = fmt.Errorf("%w; stop that first", err)
		}
		return err
	}
	shelf, err := store.Look(c.Args().First())
	if err != nil {
		return err
	}
	if shelf.State.Stream == nil {
		command.Warnf("the store's state is missing or damaged, so its next publisher starts a new stream from these messages")
	}
	if c.Bool("dump") {
		return dump(c, shelf)
	}
	return summarise(shelf)
}

const stamp = "2006-01-02T15:04:05.000Z07:00"

func messages(n int64) string { return english.Plural(int(n), "message", "") }

func summarise(shelf *store.Shelf) error {
	before, last := shelf.Span()
	state, out := shelf.State, tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(out, "stream\t%x\nsize\t%s\n", state.Stream, humanize.IBytes(uint64(shelf.BytesAfter(0))))
	if fmt.Fprintf(out, "holds\t%s", messages(last-before)); last > before {
		fmt.Fprintf(out, ", from %d to %d", before+1, last)
	}
	for m, err := range shelf.Messages(before) {
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "\noldest\t%s\nnewest\t%s", m.Time.Format(stamp), shelf.Newest().Format(stamp))
		break
	}
	untaken := shelf.BacklogEnd() - max(state.Taken, before)
	if fmt.Fprintln(out); state.Backlog || untaken > 0 {
		fmt.Fprintf(out, "backlog\t%s that nobody has taken\n", messages(untaken))
	}
	if len(state.Names) > 0 {
		fmt.Fprint(out, "\nname\ttaken\tbehind\n")
	}
	for _, n := range slices.Backward(state.Names) { // the furthest behind first
		at := max(n.Taken, n.Joined)
		if fmt.Fprintf(out, "%s\t%d\t%d", textio.Printable(string(n.Name)), at, last-at); at < before {
			fmt.Fprintf(out, ", of which %d have gone", before-at)
		}
		fmt.Fprintln(out)
	}
	return out.Flush()
}

func dump(c *cli.Context, shelf *store.Shelf) error {
	seq, last := shelf.Span()
	out, terminal := bufio.NewWriterSize(os.Stdout, 64<<10), command.IsTerminal(os.Stdout)
	var gaps command.Gaps
	reach := func(next int64) {
		if next > seq+1 {
			gaps.Warn(fmt.Errorf("%s from %d on can't be read: that part is damaged, or has just gone", messages(next-seq-1), seq+1))
		}
		seq = next
	}
	var at time.Time
	var when []byte
	for m, err := range shelf.Messages(seq) {
		if err == nil && c.Err() != nil {
			err = fmt.Errorf("stopped after message %d of %d", seq, last)
		}
		if err != nil {
			return errors.Join(err, out.Flush())
		}
		if reach(m.Seq); !m.Time.Equal(at) {
			at, when = m.Time, append(m.Time.AppendFormat([]byte{' '}, stamp), ' ')
		}
		line := append(strconv.AppendInt(out.AvailableBuffer(), m.Seq, 10), when...)
		if _, err := out.Write(append(textio.AppendLine(line, m.Body, terminal), '\n')); err != nil {
			return err
		}
	}
	reach(last + 1)
	return errors.Join(out.Flush(), gaps.Err())
}
