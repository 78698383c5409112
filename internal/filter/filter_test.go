package filter_test

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// naive is the documented rule, written the slow way.
func naive(patterns map[string]bool, body string, raw bool) bool {
	topic, _, split := strings.Cut(body, "|")
	for p := range patterns {
		stem, prefix := strings.CutSuffix(p, "*")
		switch {
		case raw && strings.HasPrefix(body, p),
			!raw && prefix && strings.HasPrefix(topic, stem),
			!raw && !prefix && (split && topic == p || !split && p == ""):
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
			text := rapid.StringMatching(`(aaaaaaa){0,5}[ab]{0,3}\*?`).Draw(t, "pattern")
			parsed, err := sieve.Format.Parse([]string{text})
			if err != nil {
				t.Fatal(err)
			}
			return text, parsed[0]
		}
		t.Repeat(map[string]func(*rapid.T){
			"subscribe": func(t *rapid.T) {
				text, p := pattern(t)
				sieve.Add(p)
				model[text] = true
			},
			"unsubscribe": func(t *rapid.T) {
				text, p := pattern(t)
				sieve.Remove(p)
				delete(model, text)
			},
			"receive": func(t *rapid.T) {
				for _, body := range rapid.SliceOf(rapid.StringMatching(`(aaaaaaa){0,5}[ab|*}]{0,4}(aaaaaaa[b|]{0,2}){0,5}`)).Draw(t, "bodies") {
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
