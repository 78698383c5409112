package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func topCommand() *cli.Command {
	return &cli.Command{
		Name:  "top",
		Usage: "show a live table of topics",
		Description: `The table is redrawn each second, busiest topic first, with the links under it; Ctrl-C
ends it. When stdout is no terminal, each second prints a line for each active topic,
one for all, and one for each link.

   pubsubdemo top
   pubsubdemo top --url tcp://origin:56565 --topic 'price*' | tee rates.log`,
		Flags:  withSubscriberFlags(),
		Action: top,
	}
}

// Terminal controls.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l"
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[K"
	clearBelow  = "\x1b[J"
)

func top(c *cli.Context) error {
	urls := c.StringSlice("url")
	s, err := readSettings(c, urls...)
	if err != nil {
		return err
	}
	sub, err := s.openSubscriber(c, urls, c.Bool("listen"))
	if err != nil {
		return err
	}
	defer sub.Close()
	ctx, stop := context.WithCancel(c.Context)
	defer stop()

	m := newMeter()
	var gaps command.Gaps
	done := command.Background(func() error {
		return gaps.Pass(func() error { return sub.Scan(ctx, m.count) })
	})
	show := func(all row, rows []row) string {
		return plainLines(all, rows) + linkLines(linkRows(sub.Stats().Peers))
	}
	if command.IsTerminal(os.Stdout) && os.Getenv("TERM") != "dumb" {
		fmt.Print(enterScreen)
		defer fmt.Print(leaveScreen)
		show = func(all row, rows []row) string {
			width, height, _ := term.GetSize(int(os.Stdout.Fd())) // the table has a least size
			width = max(width-1, 20)
			links := linkTable(linkRows(sub.Stats().Peers), width, min(max(height/3, 4, height-around-len(rows)), height-around-2))
			return home + strings.Join(append(table(status(sub), all, rows, width, height-len(links)), links...), clearLine+"\n") + clearBelow
		}
		fmt.Print(show(m.tick(time.Second)))
	} else {
		mentionWait(ctx, sub)
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case err := <-done:
			return errors.Join(command.Cause(ctx, err), gaps.Err())
		case <-ticker.C:
			now := time.Now()
			if _, err := fmt.Print(show(m.tick(now.Sub(last)))); err != nil {
				return err
			}
			last = now
		}
	}
}

func plainLines(all row, rows []row) string {
	var b strings.Builder
	for _, r := range append(rows, all) {
		if r.rate > 0 || r.label == all.label {
			fmt.Fprintf(&b, "%s %s msg/s=%.0f bytes/s=%.0f messages=%d bytes=%d latest=%q\n",
				time.Now().Format(time.TimeOnly), r.label, r.rate, r.byteRate, r.messages, r.bytes, r.latest)
		}
	}
	return b.String()
}

func status(sub *pubsub.Subscriber) string {
	stats := sub.Stats()
	if len(stats.Peers) == 0 {
		return fmt.Sprintf("%s   waiting for a publisher   gaps: %d", sub.Addr(), stats.Gaps)
	}
	return fmt.Sprintf("%s   links: %d   gaps: %d", sub.Addr(), len(stats.Peers), stats.Gaps)
}

// Around the rows are the status, a blank line, the heading and the totals.
const around = 4

func fit(text string, width int) string { return runewidth.Truncate(text, width, "…") }

func column(text string, width int) string { return runewidth.FillRight(fit(text, width), width) }

func bold(text string) string { return command.Paint(os.Stdout, command.Bold, text) }

// firstOf returns the rows that fit so many lines and, if that is not all, a line that says so.
func firstOf[R any](rows []R, lines int) (shown []R, more []string) {
	if len(rows) <= lines {
		return rows, nil
	}
	return rows[:lines-1], []string{fmt.Sprintf("… and %d more", len(rows)-lines+1)}
}

// table lays the rows out for a screen of the given size.
func table(status string, all row, rows []row, width, height int) []string {
	rows, more := firstOf(rows, max(height-around, 2))
	topicWidth := len("(all other topics)")
	for _, r := range rows {
		topicWidth = max(topicWidth, min(runewidth.StringWidth(r.label), width/4))
	}
	line := func(topic, rate, byteRate, messages, bytes, spark, latest string) string {
		return fit(fmt.Sprintf("%s %7s %8s %7s %7s  %-*s  %s", column(topic, topicWidth),
			rate, byteRate, messages, bytes, historyLen, spark, latest), width)
	}
	render := func(r row) string {
		return line(r.label, short(r.rate), humanize.Bytes(uint64(math.Round(r.byteRate))), short(float64(r.messages)),
			humanize.Bytes(uint64(r.bytes)), sparkline(r.history), textio.Printable(r.latest))
	}
	lines := []string{
		fit(textio.Printable(status), width), "",
		bold(line("TOPIC", "MSG/S", "BYTES/S", "MSGS", "BYTES", "TREND", "LATEST")),
	}
	for _, r := range rows {
		lines = append(lines, render(r))
	}
	all.latest = ""
	return append(append(lines, more...), bold(render(all)))
}

func short(n float64) string {
	if n < 1000 {
		return fmt.Sprintf("%.0f", n)
	}
	return strings.ReplaceAll(humanize.SIWithDigits(n, 1, ""), " ", "")
}

func sparkline(history [historyLen]float64) string {
	bars := []rune(" ▁▂▃▄▅▆▇█")
	peak := max(slices.Max(history[:]), 1e-9)
	line := make([]rune, len(history))
	for i, rate := range history {
		line[i] = bars[int(math.Ceil(rate/peak*float64(len(bars)-1)))]
	}
	return string(line)
}
