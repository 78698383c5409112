package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// An outcome is a row's results, by contender.
type outcome struct {
	row
	results map[string][]result
	failed  map[string]error
}

// spread returns the least, the median and the most of a metric.
func (o outcome) spread(name, metric string) (least, median, most float64, ok bool) {
	var values []float64
	for _, r := range o.results[name] {
		if value, measured := r[metric]; measured {
			values = append(values, value)
		}
	}
	if len(values) == 0 || o.failed[name] != nil {
		return 0, 0, 0, false
	}
	slices.Sort(values)
	n := len(values)
	return values[0], (values[(n-1)/2] + values[n/2]) / 2, values[n-1], true
}

// unit returns a metric's heading, and the factor that scales values to it.
func (o outcome) unit(metric string) (string, float64) {
	switch {
	case metric == "rate" && o.bytes > 0:
		return "GB/s", float64(o.bytes) / 1e9
	case metric == "rate":
		return "M msg/s", 1e-6
	case metric == "sent":
		return "M msg/s sent", 1e-6
	case metric == "p50", metric == "p99":
		return metric + " µs", 1
	}
	return metric, 1
}

func figure(v float64) string {
	if v >= 100 {
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}

func (o outcome) print(w io.Writer) {
	fmt.Fprintf(w, "### %s (`%s`)\n\n| |", o.title, o.name)
	for _, metric := range o.metrics {
		heading, _ := o.unit(metric)
		fmt.Fprintf(w, " %s |", heading)
	}
	fmt.Fprintf(w, " Ratio and target |\n|---|%s---|\n", strings.Repeat("--:|", len(o.metrics)))
	for _, c := range o.contenders {
		fmt.Fprintf(w, "| %s |", c.label())
		for _, metric := range o.metrics {
			_, scale := o.unit(metric)
			if least, median, most, ok := o.spread(c.name, metric); ok {
				fmt.Fprintf(w, " **%s** (%s–%s) |", figure(median*scale), figure(least*scale), figure(most*scale))
			} else if _, missing := errors.AsType[missingError](o.failed[c.name]); missing {
				fmt.Fprint(w, " not installed |")
			} else if o.failed[c.name] != nil {
				fmt.Fprint(w, " failed |")
			} else {
				fmt.Fprint(w, " |")
			}
		}
		fmt.Fprintf(w, " %s |\n", strings.Join(o.verdicts(c), "; "))
	}
	fmt.Fprintln(w)
}

// label names a contender, with the settings that tuning chose.
func (c contender) label() string {
	var chosen []string
	if len(c.tunings) > 1 && c.job.Queue > 0 {
		chosen = append(chosen, fmt.Sprint("queue ", c.job.Queue))
	}
	if len(c.tunings) > 1 && c.job.Batch > 0 {
		chosen = append(chosen, fmt.Sprint("batch ", c.job.Batch))
	}
	if chosen == nil {
		return c.name
	}
	return fmt.Sprintf("%s (%s)", c.name, strings.Join(chosen, ", "))
}

// verdicts compares medians. A row with no targets compares with its last contender.
func (o outcome) verdicts(c contender) (verdicts []string) {
	targets := o.targets
	if last := o.contenders[len(o.contenders)-1].name; targets == nil && c.name != last {
		targets = []target{{ours: c.name, peer: last, metric: o.metrics[0]}}
	}
	for _, t := range targets {
		_, value, _, ok := o.spread(t.ours, t.metric)
		if t.ours != c.name || !ok {
			continue
		}
		text := figure(value) + " " + t.metric
		if t.peer != "" {
			_, theirs, _, ok := o.spread(t.peer, t.metric)
			if !ok {
				verdicts = append(verdicts, "no figure for "+t.peer)
				continue
			}
			if value /= theirs; len(o.metrics) > 1 {
				text = fmt.Sprintf("%s %.2fx %s", t.metric, value, t.peer)
			} else {
				text = fmt.Sprintf("%.2fx %s", value, t.peer)
			}
		}
		sign, met := "≤", value <= t.bound
		if t.metric == "rate" {
			sign, met = "≥", value >= t.bound
		}
		if t.bound > 0 {
			text += fmt.Sprintf(" (%s %g: %s)", sign, t.bound, map[bool]string{true: "met", false: "**missed**"}[met])
		}
		verdicts = append(verdicts, text)
	}
	return verdicts
}
