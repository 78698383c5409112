// Bench measures Mangrove beside other messaging libraries, between real
// processes on loopback, and prints the results as Markdown. Run it from its
// own folder, on Linux:
//
//	go run .                 every row
//	go run . -rows feed,rtt  some rows; -list names them
//
// With BENCH_PROFILE set to a folder, each Go process writes a CPU profile there.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

var (
	only   = flag.String("rows", "", "comma-separated `names` of the rows to run (default all)")
	who    = flag.String("who", "", "run only the contenders that match this `regexp`")
	list   = flag.Bool("list", false, "list the rows")
	runs   = flag.Int("runs", 5, "timed runs of each contender")
	length = flag.Duration("time", 500*time.Millisecond, "rough length of a run")
	zenoh  = flag.String("zenoh", "", "add Zenoh as a peer, from the `folder` that has its include and lib")
	chart  = flag.String("chart", "", "draw the main rows to this PNG `file`")
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "child":
		err = child(args[1], args[2])
	case len(args) == 3 && args[0] == "copy":
		err = plainCopy(args[1], args[2])
	case len(args) == 2 && args[0] == "far":
		err = far(args[1])
	default:
		flag.Parse()
		err = run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func chooseRows() (rows []row, err error) {
	wanted, err := regexp.Compile(*who)
	if err != nil {
		return nil, err
	}
	all := allRows()
	if *only == "" {
		rows = all
	}
	for name := range strings.FieldsFuncSeq(*only, func(r rune) bool { return r == ',' }) {
		i := slices.IndexFunc(all, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q; try -list", name)
		}
		rows = append(rows, all[i])
	}
	for i := range rows {
		rows[i].contenders = slices.DeleteFunc(rows[i].contenders, func(c contender) bool { return !wanted.MatchString(c.name) || c.job.Lib == "zenoh" && *zenoh == "" })
	}
	return rows, nil
}

func run() error {
	rows, err := chooseRows()
	if err != nil || *runs < 1 {
		return errors.Join(err, errors.New("see -help"))
	}
	if *list {
		for _, r := range rows {
			fmt.Printf("%-14s %s\n", r.name, r.title)
		}
		return nil
	}
	l, err := newLab()
	if err != nil {
		return err
	}
	defer l.close()
	var outcomes []outcome
	var failures []error
	for i, r := range rows {
		fmt.Fprintf(os.Stderr, "[%d/%d] %s ", i+1, len(rows), r.name)
		o := l.runRow(r)
		fmt.Fprintln(os.Stderr)
		o.print(os.Stdout)
		outcomes = append(outcomes, o)
		for name, err := range o.failed {
			failures = append(failures, fmt.Errorf("%s, %s: %w", r.name, name, err))
		}
	}
	if *chart != "" {
		failures = append(failures, drawChart(*chart, outcomes))
	}
	return errors.Join(failures...)
}

// runRow tunes each contender, and then lets them take turns, so that the
// machine's moods hit all alike.
func (l *lab) runRow(r row) outcome {
	o := outcome{row: r, results: map[string][]result{}, failed: map[string]error{}}
	for round := range *runs + 1 {
		for i := range r.contenders {
			c := &r.contenders[i]
			if o.failed[c.name] != nil {
				continue
			}
			var res result
			var err error
			if round == 0 {
				err = l.tune(c)
			} else if res, err = l.measure(*c); err == nil {
				o.results[c.name] = append(o.results[c.name], res)
			}
			if err != nil {
				o.failed[c.name] = err
			}
		}
		fmt.Fprint(os.Stderr, ".")
	}
	return o
}

// tune picks a contender's fastest settings, and a count that fills a run.
func (l *lab) tune(c *contender) error {
	j, fixed := &c.job, c.job.Count
	if fixed > 0 && len(c.tunings) < 2 {
		return nil
	}
	fill := func(r result, d time.Duration) {
		if j.Count = cmp.Or(fixed, max(int(r["rate"]*d.Seconds())/j.Subscribers, 10)); c.most > 0 {
			j.Count = min(j.Count, c.most)
		}
	}
	if len(c.tunings) == 0 {
		c.tunings = [][2]int{{j.Queue, j.Batch}}
	}
	j.Count = max(min(50_000, (32<<20)/max(j.Size, 1))/j.Subscribers, 100)
	var best result
	choice := c.tunings[0]
	for i, tuning := range slices.Concat(c.tunings[:1], c.tunings) {
		j.Queue, j.Batch = tuning[0], tuning[1]
		r, err := l.measure(*c)
		switch {
		case err != nil:
			return err
		case i == 0: // a first look, to size the trials
			fill(r, *length/2)
		case r["rate"] > best["rate"]:
			best, choice = r, tuning
		}
	}
	j.Queue, j.Batch = choice[0], choice[1]
	fill(best, *length)
	return nil
}
