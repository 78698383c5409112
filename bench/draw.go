package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"

	"github.com/mangrove-sp/mangrove/bench/chart/panel"
)

var charted = []string{"feed", "1KiB", "64KiB", "fanout", "ipc", "rtt"}

// drawChart draws a panel for each of the main rows that was run.
func drawChart(path string, outcomes []outcome) error {
	var panels []panel.Panel
	for _, o := range outcomes {
		if !slices.Contains(charted, o.name) {
			continue
		}
		unit, scale := o.unit(o.metrics[0])
		p := panel.Panel{Title: o.title, Unit: unit + " (more is better)"}
		if o.metrics[0] != "rate" {
			p.Unit = unit + " (less is better)"
		}
		for _, c := range o.contenders {
			if _, median, _, ok := o.spread(c.name, o.metrics[0]); ok {
				p.Bars = append(p.Bars, panel.Bar{Name: c.name, Ours: c.job.Lib == "ours", Value: median * scale, Label: figure(median * scale)})
			}
		}
		panels = append(panels, p)
	}
	data, err := json.Marshal(panels)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "go", "run", "./chart", path)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(data), os.Stderr
	return cmd.Run()
}
