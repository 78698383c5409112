package testkit

import (
	"flag"
	"runtime/debug"
	"slices"
	"strconv"
)

// Overlap runs n tests at once, unless -parallel says otherwise. It is for the
// TestMain of a package whose tests mostly wait. Under the race detector they
// don't, and a crowd of them would miss their short timeouts.
func Overlap(n int) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		n = (n + 3) / 4
	}
	_ = flag.Set("test.parallel", strconv.Itoa(n)) // the flag exists, and parsing comes later
}

// Seeded fixes the seed of property tests, unless -rapid.seed gives another.
func Seeded() {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_ = seed.Value.Set("20270102") // it is a valid number
	}
}
