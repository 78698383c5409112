package filter_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// naive is the documented rule, written the slow way.
func naive(patterns map[string]bool, body string, raw bool) bool {
	for p := range patterns {
		if raw && strings.HasPrefix(body, p) || !raw && testkit.Matches(p, body) {
			return true
		}
	}
	return false
}

func TestSieveAgainstANaiveModel(t *testing.T) {
	testkit.Seeded()
	rapid.Check(t, func(t *rapid.T) {
		raw := rapid.Bool().Draw(t, "raw")
		sieve, model := filter.Sieve{Format: filter.Format{Sep: '|', Raw: raw}}, map[string]bool{}
		pattern := func(t *rapid.T) (string, filter.Pattern) {
			text := rapid.StringMatching(`(aaaaaaa){0,5}[ab]{0,3}\*?|(\*?[ab./]){1,4}\*?`).Draw(t, "pattern")
			parsed, err := sieve.Format.Parse([]string{text})
			if err != nil {
				t.Fatal(err)
			}
			return text, parsed[0]
		}
		t.Repeat(map[string]func(*rapid.T){
			"subscribe": func(t *rapid.T) {
				text, p := pattern(t)
				if sieve.Add(p) == model[text] {
					t.Fatalf("adding %q to %v", text, model)
				}
				model[text] = true
			},
			"unsubscribe": func(t *rapid.T) {
				text, p := pattern(t)
				sieve.Remove(p)
				delete(model, text)
			},
			"receive": func(t *rapid.T) {
				for _, body := range rapid.SliceOf(rapid.StringMatching(`(aaaaaaa){0,5}[ab|*}]{0,4}(aaaaaaa[b|]{0,2}){0,5}|[ab./]{0,7}(\|[a.]{0,2})?`)).Draw(t, "bodies") {
					at, wanted := sieve.Repeats([]byte(body))
					if !wanted {
						at = sieve.Format.Find([]byte(body))
						wanted = sieve.SurelyWants([]byte(body), at) || sieve.Wants([]byte(body), at)
					}
					topic, payload, split := strings.Cut(body, "|")
					if raw || !split {
						topic, payload = "", body
					}
					if wanted != naive(model, body, raw) || body[:max(at, 0)] != topic || body[at+1:] != payload {
						t.Fatalf("%q under %v: %+v", body, model, sieve)
					}
				}
			},
		})
	})
}

func parse(t testing.TB, texts ...string) []filter.Pattern {
	patterns, err := filter.Format{Sep: '|'}.Parse(texts)
	testkit.OK(t, err)
	return patterns
}

func TestIndexAgainstANaiveModel(t *testing.T) {
	testkit.Seeded()
	rapid.Check(t, func(r *rapid.T) {
		var index filter.Index[int]
		texts := rapid.SliceOfN(rapid.StringMatching(`[ab./*]{0,7}`), 1, 30).Draw(r, "patterns")
		patterns := parse(t, texts...)
		for i, p := range patterns {
			index.Add(p, i)
		}
		bodies := rapid.SliceOfN(rapid.StringMatching(`[aab./]{0,8}(\|[a.]{0,2})?`), 20, 20).Draw(r, "bodies")
		for gone, p := range patterns {
			for _, body := range bodies {
				var got, want []int
				index.Match([]byte(body), strings.IndexByte(body, '|'), func(owners []int) bool { got = append(got, owners...); return false })
				for i := gone; i < len(texts); i++ {
					if testkit.Matches(texts[i], body) {
						want = append(want, i)
					}
				}
				if slices.Sort(got); !slices.Equal(got, want) {
					r.Fatalf("%q matches %v of %q, want %v", body, got, texts, want)
				}
			}
			index.Remove(p, gone)
		}
		if !index.Empty() {
			r.Fatalf("something is left: %+v", index)
		}
	})
}

// A matcher that backtracks would not finish these in a lifetime.
func TestNoPatternIsSlow(t *testing.T) {
	for pattern, topic := range map[string]string{
		strings.Repeat("*a", 100) + "*b":       strings.Repeat("a", 1<<20),
		strings.Repeat("*a", 100) + "*b*":      strings.Repeat("a", 1<<20),
		"*" + strings.Repeat("a", 1000) + "b*": strings.Repeat("a", 1<<20),
		strings.Repeat("*a*.", 100) + "b":      strings.Repeat(strings.Repeat("a", 1000)+".", 100),
	} {
		if sieve := filter.NewSieve(filter.Format{Sep: '|'}, parse(t, pattern)); sieve.Passes([]byte(topic+"|")) || !sieve.Passes([]byte(topic+"b|")) {
			t.Errorf("%.20q is wrong", pattern)
		}
	}
}

func TestAPublishersLimits(t *testing.T) {
	many := func(format string, n int) (texts []string) {
		for i := range n {
			texts = append(texts, fmt.Sprintf(format, i))
		}
		return texts
	}
	for cause, limit := range map[string]func(over int) []string{
		"10000 patterns": func(over int) []string { return slices.Repeat(many("md.*.*/%d*", 10_000+over), 2) },
		"100 patterns": func(over int) []string {
			return slices.Concat(many("*%d", 40), many("%d*.x", 30), many("%d.*a*", 30+over))
		},
		"64 different": func(over int) (texts []string) {
			for i := range 64 + over {
				texts = append(texts, strings.NewReplacer("0", "a.", "1", "*.").Replace(fmt.Sprintf("%07b", i+1)))
			}
			return texts
		},
		"255 bytes": func(over int) []string { return []string{strings.Repeat("a", 255+over) + "*"} },
		"8 *":       func(over int) []string { return []string{strings.Repeat("*.", 8+over) + "*"} },
	} {
		full := filter.NewSieve(filter.Format{}, parse(t, limit(0)...))
		testkit.OK(t, errors.Join(new(filter.Set).CheckRoom(full.All()), full.CheckRoom(full.All())))
		testkit.Mentions(t, full.CheckRoom(parse(t, limit(1)...)), cause)
		testkit.Mentions(t, new(filter.Set).CheckRoom(parse(t, limit(1)...)), cause)
	}
}

func FuzzBodiesAndPatterns(f *testing.F) {
	f.Add("topic", []byte("a|b"), byte('|'))
	f.Add("", []byte("a\x00"), byte(0))
	f.Add("a*", []byte(""), byte('*'))
	f.Fuzz(func(t *testing.T, topic string, payload []byte, sep byte) {
		format := filter.Format{Sep: sep}
		prefix, err := format.Prefix(topic, payload)
		if bad := strings.IndexByte(topic, sep) >= 0; bad != (err != nil) {
			t.Fatalf("topic %q: %v", topic, err)
		} else if bad {
			return
		}
		frame := make([]byte, wire.Head+prefix.Len()+len(payload))
		wire.Put(frame, prefix, payload)
		gotTopic, gotPayload := format.Split(frame[wire.Head:])
		if string(gotTopic) != topic || string(gotPayload) != string(payload) {
			t.Fatalf("came back as %q %q", gotTopic, gotPayload)
		}
		if patterns, err := format.Parse([]string{topic}); err == nil {
			sieve := filter.Sieve{Format: format}
			sieve.Add(patterns[0])
			if body := frame[wire.Head:]; !sieve.Wants(body, format.Find(body)) {
				t.Fatalf("%q doesn't match itself", topic)
			}
		}
	})
}
