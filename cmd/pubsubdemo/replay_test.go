package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/filter"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pubsub"
)

const testMaxSize = 2000

// replay returns the topics and payloads that a server makes of a capture.
func replay(t *testing.T, name string, body filter.Format, capture string) (got [][2]string, err error) {
	flags := flag.NewFlagSet("", flag.PanicOnError)
	flags.String("format", name, "")
	s := settings{format: body, MaxSize: testMaxSize}
	lines, err := newLineFormat(cli.NewContext(&cli.App{}, flags, nil), s)
	OK(t, err)
	err = textio.EachLine(strings.NewReader(capture), lines.limit, lines.parser(func(topic string, payload []byte) error {
		got = append(got, [2]string{topic, string(payload)})
		return nil
	}))
	return got, err
}

// awkward returns a few pieces, most of which mean something to a format.
func awkward(random *rand.Rand) (text string) {
	pieces := []string{
		"\n", "\r", "\t", " ", "\x00", "|", `\`, `\n`, `\x41`, `"`, "a", "0f", "é", "🌞", "<", "\x1b", "\x7f",
		"\u0085", "\u2028", "\u202e", "\ufeff", "\ufffd", `\ufffd`, "\xff", "\xff\xfe", "\xfe\xff", "\xef\xbb",
	}
	for range random.IntN(4) {
		if random.IntN(5) == 0 {
			text += string([]byte{byte(random.Uint32())})
		} else {
			text += pieces[random.IntN(len(pieces))]
		}
	}
	return text
}

func TestReplayIsTheInverseOfCapture(t *testing.T) {
	t.Parallel()
	bodies := []filter.Format{{Sep: '|', Raw: true}}
	for sep := range 256 {
		bodies = append(bodies, filter.Format{Sep: byte(sep)})
	}
	for seed, body := range bodies {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		var want [][2]string
		for range 200 {
			topic := strings.ReplaceAll(awkward(random), string([]byte{body.Sep}), "")
			if body.Raw {
				topic = ""
			}
			want = append(want, [2]string{topic, awkward(random)})
		}
		want = append(want, [2]string{}, [2]string{"", strings.Repeat("\x01", testMaxSize)})
		for _, name := range []string{"json", "hex"} {
			terminal := body.Sep == '|' && !body.Raw // whose escapes are read back too
			format, err := newFormat(name, body, terminal)
			OK(t, err)
			var capture []byte
			peer := &pubsub.Peer{Addr: "ipc:///tmp/caf\xe9"}
			for _, m := range want {
				capture = format(capture, pubsub.Message{Topic: m[0], Payload: []byte(m[1]), Peer: peer})
			}
			saved := "\ufeff\r\n" + string(bytes.ReplaceAll(bytes.TrimSuffix(capture, []byte("\n")), []byte("\n"), []byte("\r\n\r\n")))
			for _, text := range []string{string(capture), saved} {
				got, err := replay(t, name, body, text)
				for i, m := range want {
					if i >= len(got) || got[i] != m || len(got) > len(want) {
						t.Fatalf("%s with %+v: message %d of %d, %q, is not replayed: %v", name, body, i, len(got), m, err)
					}
				}
			}
		}
	}
}

func TestAMalformedLineIsNamed(t *testing.T) {
	t.Parallel()
	good := map[string]string{"json": `{"payload":"p", "topic":"t"} `, "hex": "t| 70 "}
	for _, c := range []struct{ format, line, cause string }{
		{"json", `t|p`, "bad JSON"},
		{"json", `{"topic":"t",`, "one object a line"},
		{"json", `[{"payload":"p"}]`, "it is not an object"},
		{"json", `{"payload":"p"}{"payload":"q"}`, "after top-level value"},
		{"json", `{"topic":"t"}`, `no "payload"`},
		{"json", `null`, `no "payload"`},
		{"json", `{"topik":"t","payload":"p"}`, `bad JSON: unknown key "topik"`},
		{"json", `{"payload":{"a":1}}`, `"payload" is not a string`},
		{"json", `{"payload":"p","payload_base64":"cA=="}`, "not both"},
		{"json", `{"payload":"p","topic_base64":"!"}`, `"topic_base64": illegal base64`},
		{"json", "{\"payload\":\"caf\xe9\"}", "invalid UTF-8"},
		{"json", `{"payload":"\udce9"}`, "surrogate"},
		{"json", `{"payload":"p","payload":"q"}`, "duplicate"},
		{"hex", "t|707", "odd number"},
		{"hex", "t|sunny", `"sunny" is not hexadecimal`},
		{"hex", `a\q|70`, "bad escape"},
		{"hex", "t|" + strings.Repeat("70", 10*testMaxSize), "too large"},
	} {
		got, err := replay(t, c.format, filter.Format{Sep: '|'}, good[c.format]+"\n \n"+c.line+"\n"+good[c.format])
		at, _ := errors.AsType[*textio.LineError](err)
		if !slices.Equal(got, [][2]string{{"t", "p"}}) || at == nil || at.Number != 3 || !strings.Contains(fmt.Sprint(err), c.cause) {
			t.Errorf("%.40s: %q, %v; want line 3 and %q", c.line, got, err, c.cause)
		}
	}
}
