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
			text := rapid.StringMatching(`[ab]{0,3}\*?`).Draw(t, "pattern")
			parsed, err := sieve.Format.Parse([]string{text})
			if err != nil {
				t.Fatal(err)
			}
			return text, parsed[0]
		}
		t.Repeat(map[string]func(*rapid.T){
			"subscribe": func(t *rapid.T) {
				text, p := pattern(t)
				sieve.Edit().Add(p)
				model[text] = true
			},
			"unsubscribe": func(t *rapid.T) {
				text, p := pattern(t)
				sieve.Edit().Remove(p)
				delete(model, text)
			},
			"receive": func(t *rapid.T) {
				for _, body := range rapid.SliceOf(rapid.StringMatching(`[ab|*]{0,4}(aaaaaaa[b|]{0,2})?`)).Draw(t, "bodies") {
					if !sieve.RepeatsShort([]byte(body)) && !sieve.Repeats([]byte(body)) {
						sieve.Judge([]byte(body))
					}
					topic, payload, split := strings.Cut(body, "|")
					if raw || !split {
						topic, payload = "", body
					}
					if sieve.Wanted != naive(model, body, raw) || body[:sieve.TopicLen] != topic || body[sieve.HeadLen:] != payload {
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
		if bad := strings.IndexByte(topic, sep) >= 0; bad != (err != nil) || format.Simple(topic) && !prefix.HasSep {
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
			var set filter.Set
			if set.Add(patterns[0]); !set.Match(gotTopic, gotPayload) {
				t.Fatalf("%q doesn't match itself", topic)
			}
		}
	})
}
