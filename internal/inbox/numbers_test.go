package inbox

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestNumbersAgainstASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set numbers
		var model []int64
		last := int64(0)
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				for _, step := range rapid.SliceOf(rapid.SampledFrom([]int64{1, 1, 1, 2, 63, 500})).Draw(t, "steps") {
					last += step
					set.add(last)
					model = append(model, last)
				}
			},
			"remove": func(t *rapid.T) {
				first := rapid.SampledFrom(append([]int64{1}, model...)).Draw(t, "first")
				end := first + rapid.SampledFrom([]int64{0, 0, 0, 1, 64, 1000}).Draw(t, "more")
				set.remove(first, end)
				model = slices.DeleteFunc(model, func(n int64) bool { return first <= n && n <= end })
			},
			"": func(t *rapid.T) {
				if want := append(slices.Clone(model), math.MaxInt64)[0]; set.first() != want {
					t.Fatalf("the first is %d, want %d", set.first(), want)
				}
			},
		})
	})
}
