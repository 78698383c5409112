package testkit

import (
	"flag"
	"runtime/debug"
	"slices"
	"strconv"
)

// Lighter returns n, or under the race detector, which makes all work slow, a quarter of it.
func Lighter(n int) int {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return (n + 3) / 4
	}
	return n
}

// Overlap runs n tests at once, unless -parallel says otherwise. It is for the
// TestMain of a package whose tests mostly wait.
func Overlap(n int) {
	_ = flag.Set("test.parallel", strconv.Itoa(n)) // the flag exists, and parsing comes later
}

// Seeded fixes the seed of property tests, unless -rapid.seed gives another.
func Seeded() {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_ = seed.Value.Set("20270102") // it is a valid number
	}
}
