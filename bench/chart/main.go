// Chart draws the panels on its stdin to a PNG file. It is a program of its own
// so that the plotting library's data doesn't weigh on the garbage collector of
// the processes that are measured.
package main

import (
	"encoding/json"
	"errors"
	"image/color"
	"log"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/mangrove-sp/mangrove/bench/chart/panel"
)

func main() {
	var panels []panel.Panel
	if err := json.NewDecoder(os.Stdin).Decode(&panels); err != nil || len(panels) == 0 || len(os.Args) != 2 {
		log.Fatal("chart: want a file name, and at least one of the charted rows on stdin")
	}
	if err := drawAll(os.Args[1], panels); err != nil {
		log.Fatal(err)
	}
}

func drawAll(path string, panels []panel.Panel) (err error) {
	const columns = 2
	var grid [][]*plot.Plot
	for i, p := range panels {
		if i%columns == 0 {
			grid = append(grid, make([]*plot.Plot, columns))
		}
		if grid[i/columns][i%columns], err = barChart(p); err != nil {
			return err
		}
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

func barChart(data panel.Panel) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.X.Label.Text = data.Title, data.Unit
	var names []string
	var labels plotter.XYLabels
	for i, b := range slices.Backward(data.Bars) {
		bar, err := plotter.NewBarChart(plotter.Values{b.Value}, 11)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(len(data.Bars)-1-i), 0, color.Gray{Y: 170}
		if b.Ours {
			b.Name, bar.Color = "Mangrove "+b.Name, color.RGBA{R: 20, G: 125, B: 90, A: 255}
		}
		p.Add(bar)
		labels.XYs = append(labels.XYs, plotter.XY{X: b.Value, Y: bar.XMin})
		labels.Labels, names = append(labels.Labels, b.Label), append(names, b.Name)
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
