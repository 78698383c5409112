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
		Description: `The table is redrawn each second, busiest topic first; Ctrl-C ends it. When stdout
is no terminal, each second prints a line for each active topic and one for all.

   pubsubdemo top
   pubsubdemo top --url tcp://origin:56565 --topic 'price*' | tee rates.log`,
		Flags:  withCommonFlags(urlFlag("`URL` to dial"), command.Switch("listen", "listen for publishers that dial"), patternFlag()),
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
		for {
			err := sub.Scan(ctx, m.count)
			if !errors.Is(err, pubsub.ErrGap) {
				return err
			}
			gaps.Warn(err)
		}
	})
	show := plainLines
	if command.IsTerminal(os.Stdout) && os.Getenv("TERM") != "dumb" {
		fmt.Print(enterScreen)
		defer fmt.Print(leaveScreen)
		show = func(all row, rows []row) string {
			width, height, _ := term.GetSize(int(os.Stdout.Fd())) // the table has a least size
			return home + strings.Join(table(status(sub), all, rows, width, height), clearLine+"\n") + clearBelow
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

// table lays the rows out for a screen of the given size.
func table(status string, all row, rows []row, width, height int) []string {
	const around = 4 // the status, a blank line, the heading and the totals
	width, height = max(width-1, 20), max(height, around+2)
	hidden := 0
	if len(rows) > height-around {
		hidden = len(rows) - (height - around - 1)
		rows = rows[:len(rows)-hidden]
	}
	topicWidth := len("(all other topics)")
	for _, r := range rows {
		topicWidth = max(topicWidth, min(runewidth.StringWidth(r.label), width/4))
	}
	fit := func(text string, width int) string { return runewidth.Truncate(text, width, "…") }
	line := func(topic, rate, byteRate, messages, bytes, spark, latest string) string {
		return fit(fmt.Sprintf("%s %7s %8s %7s %7s  %-*s  %s", runewidth.FillRight(fit(topic, topicWidth), topicWidth),
			rate, byteRate, messages, bytes, historyLen, spark, latest), width)
	}
	render := func(r row) string {
		return line(r.label, short(r.rate), humanize.Bytes(uint64(math.Round(r.byteRate))), short(float64(r.messages)),
			humanize.Bytes(uint64(r.bytes)), sparkline(r.history), textio.Printable(r.latest))
	}
	lines := []string{
		fit(textio.Printable(status), width), "",
		command.Paint(os.Stdout, command.Bold, line("TOPIC", "MSG/S", "BYTES/S", "MSGS", "BYTES", "TREND", "LATEST")),
	}
	for _, r := range rows {
		lines = append(lines, render(r))
	}
	if hidden > 0 {
		lines = append(lines, fmt.Sprintf("… and %d more", hidden))
	}
	all.latest = ""
	return append(lines, command.Paint(os.Stdout, command.Bold, render(all)))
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
