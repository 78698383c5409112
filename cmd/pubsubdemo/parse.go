package main

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/intern"
)

type sendFunc func(topic string, payload []byte) error

// A lineFormat says how the server's lines become messages.
type lineFormat struct {
	limit  int // of a line
	parser func(sendFunc) func(line []byte) error
}

func newLineFormat(c *cli.Context, s settings) (lineFormat, error) {
	var decode func(line []byte) (topic string, payload []byte, err error)
	name, delimiter := c.String("format"), hexDelimiter(s.format)
	switch name {
	case "text":
		return lineFormat{s.MaxSize, func(send sendFunc) func([]byte) error {
			if topic := c.String("topic"); c.IsSet("topic") {
				return func(line []byte) error { return send(topic, line) }
			}
			return textParser(s.format, send)
		}}, nil
	case "json":
		decode = decodeJSON
	case "hex":
		decode = func(line []byte) (string, []byte, error) { return decodeHex(line, delimiter) }
	default:
		return lineFormat{}, command.Usagef("--format is %q; want text, json or hex. For lines that are all payload, give --topic", name)
	}
	if slices.ContainsFunc([]string{"topic", "data", "file"}, c.IsSet) {
		return lineFormat{}, command.Usagef("--format %s reads topics and payloads from stdin, so it can't go with --topic, --data or --file", name)
	}
	// The longest spelling of a byte is JSON's \u0000, and a line also has keys and a peer.
	limit := int(min(6*int64(s.MaxSize)+4096, math.MaxInt/2))
	return lineFormat{limit, func(send sendFunc) func([]byte) error {
		return func(line []byte) error {
			// In hex, the separator alone is an empty message, even if it is a tab.
			if isBlank(line) && (name != "hex" || bytes.IndexByte(line, delimiter) < 0) {
				return nil
			}
			topic, payload, err := decode(line)
			if err != nil {
				return err
			}
			return send(topic, payload)
		}
	}}, nil
}

func isBlank(line []byte) bool { return len(bytes.Trim(line, " \t")) == 0 }

// textParser reads topic|payload, or a bare payload.
func textParser(body filter.Format, send sendFunc) func(line []byte) error {
	var topics intern.Strings
	// Only a line that starts so can be blank, or JSON with a separator in it.
	suspect := [256]bool{' ': true, '\t': true, '{': true, '[': true, '"': true}
	looks := 1000 // so that topics which merely start like JSON don't slow a long run
	return func(line []byte) error {
		if len(line) == 0 {
			return nil
		}
		topic, payload := body.Split(line)
		if suspect[line[0]] {
			if line[0] <= ' ' && isBlank(line) {
				return nil
			}
			if len(topic) > 0 && looks > 0 {
				if looks--; json.Valid(line) {
					looks = 0
					command.Notef("a line of JSON is split at its first %q, which makes %#.60q its topic; "+
						"give --topic to send whole lines, or --format json to replay a client's", []byte{body.Sep}, topic)
				}
			}
		}
		return send(topics.Of(topic), payload)
	}
}
