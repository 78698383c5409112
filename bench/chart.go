package main

import (
	"errors"
	"image/color"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

var charted = []string{"64B", "1KiB", "64KiB", "fanout", "ipc", "rtt"}

// drawChart draws a panel of bars for each of the main rows that was run.
func drawChart(path string, outcomes []outcome) error {
	const columns = 2
	var grid [][]*plot.Plot
	n := 0
	for _, o := range outcomes {
		if !slices.Contains(charted, o.name) {
			continue
		}
		p, err := panel(o)
		if err != nil {
			return err
		}
		if n%columns == 0 {
			grid = append(grid, make([]*plot.Plot, columns))
		}
		grid[n/columns][n%columns] = p
		n++
	}
	if n == 0 {
		return errors.New("none of the charted rows was run")
	}
	image := vgimg.NewWith(vgimg.UseWH(11*vg.Inch, vg.Length(len(grid))*2.8*vg.Inch), vgimg.UseDPI(110))
	tiles := draw.Tiles{Rows: len(grid), Cols: columns, PadX: 24, PadY: 18, PadTop: 8, PadBottom: 8, PadLeft: 8, PadRight: 8}
	for y, canvases := range plot.Align(grid, tiles, draw.New(image)) {
		for x, canvas := range canvases {
			if grid[y][x] != nil {
				grid[y][x].Draw(canvas)
			}
		}
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = vgimg.PngCanvas{Canvas: image}.WriteTo(file)
	return errors.Join(err, file.Close())
}

func panel(o outcome) (*plot.Plot, error) {
	p := plot.New()
	unit, scale := o.unit(o.metrics[0])
	if p.Title.Text, p.X.Label.Text = o.title, unit+" (more is better)"; o.metrics[0] != "rate" {
		p.X.Label.Text = unit + " (less is better)"
	}
	var names []string
	var labels plotter.XYLabels
	for _, c := range slices.Backward(o.contenders) {
		_, median, _, ok := o.spread(c.name, o.metrics[0])
		if !ok {
			continue
		}
		bar, err := plotter.NewBarChart(plotter.Values{median * scale}, 11)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(len(names)), 0, color.Gray{Y: 170}
		name := c.name
		if c.job.Lib == "ours" {
			name, bar.Color = "Mangrove "+name, color.RGBA{R: 20, G: 125, B: 90, A: 255}
		}
		p.Add(bar)
		labels.XYs = append(labels.XYs, plotter.XY{X: median * scale, Y: bar.XMin})
		labels.Labels, names = append(labels.Labels, figure(median*scale)), append(names, name)
	}
	values, err := plotter.NewLabels(labels)
	if err != nil {
		return nil, err
	}
	values.Offset = vg.Point{X: 4, Y: -3}
	p.Add(values)
	p.NominalY(names...)
	p.X.Min, p.X.Max = 0, p.X.Max*1.1
	return p, nil
}
