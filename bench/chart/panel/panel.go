// Package panel is what the benchmark tells the chart program.
package panel

// A Panel is one row of the benchmark.
type Panel struct {
	Title, Unit string
	Bars        []Bar
}

// A Bar is one contender's median.
type Bar struct {
	Name, Label string
	Value       float64
	Ours        bool
}
