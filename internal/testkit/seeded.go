package testkit

import "flag"

// Seeded fixes the seed of property tests, unless -rapid.seed gives another.
func Seeded() {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_ = seed.Value.Set("20270102") // it is a valid number
	}
}
