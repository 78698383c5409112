package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/transport"
)

// A linkRow is how top shows a link. What a plain one can't tell is a dash.
type linkRow struct{ addr, name, kind, lag, roundTrip string }

// linkRows puts those that lag most first.
func linkRows(peers []transport.PeerStats) (rows []linkRow) {
	slices.SortStableFunc(peers, func(a, b transport.PeerStats) int { return cmp.Compare(b.Lag, a.Lag) })
	for _, p := range peers {
		r := linkRow{textio.Printable(p.Peer.Addr), textio.Printable(p.Peer.Name), "plain", "-", "-"}
		if hasEngine(p.Endpoint) {
			r.kind = address.Engine(p.Endpoint)
		} else if p.Peer.Stream != "" {
			r.kind, r.lag, r.roundTrip = "tracked", strconv.FormatInt(p.Lag, 10), p.RoundTrip.Round(10*time.Microsecond).String()
		}
		rows = append(rows, r)
	}
	return rows
}

func linkLines(rows []linkRow) string {
	var b strings.Builder
	for _, r := range rows {
		fmt.Fprintf(&b, "%s (link) peer=%q name=%q kind=%s lag=%s rtt=%s\n", time.Now().Format(time.TimeOnly), r.addr, r.name, r.kind, r.lag, r.roundTrip)
	}
	return b.String()
}

// linkTable lays the rows out under a blank line and a heading, in at most so many lines.
func linkTable(rows []linkRow, width, height int) []string {
	if len(rows) == 0 || height < 2+min(len(rows), 2) {
		return nil
	}
	rows, more := firstOf(rows, height-2)
	addrWidth, nameWidth := len("LINK"), len("NAME")
	for _, r := range rows {
		addrWidth, nameWidth = max(addrWidth, min(runewidth.StringWidth(r.addr), width/3)), max(nameWidth, min(runewidth.StringWidth(r.name), width/4))
	}
	line := func(r linkRow) string {
		return fit(fmt.Sprintf("%s  %s  %-7s %9s %10s", column(r.addr, addrWidth), column(cmp.Or(r.name, "-"), nameWidth), r.kind, r.lag, r.roundTrip), width)
	}
	lines := []string{"", bold(line(linkRow{"LINK", "NAME", "KIND", "LAG", "ROUND TRIP"}))}
	for _, r := range rows {
		lines = append(lines, line(r))
	}
	return append(lines, more...)
}
