package main

import (
	"bytes"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A format appends a message and its newline.
type format func(dst []byte, m pubsub.Message) []byte

func newFormat(name string, body filter.Format, terminal bool) (format, error) {
	switch name {
	case "text":
		return func(dst []byte, m pubsub.Message) []byte {
			start := len(dst)
			if dst = append(dst, m.Topic...); body.Join(m.Topic, m.Payload).HasSep { // as server would read it back
				dst = append(dst, body.Sep)
			}
			return append(textio.Escape(append(dst, m.Payload...), start, terminal), '\n')
		}, nil
	case "hex":
		return newHex(hexDelimiter(body), terminal), nil
	case "payload":
		return func(dst []byte, m pubsub.Message) []byte {
			if !terminal {
				return append(append(dst, m.Payload...), '\n')
			}
			for line := range bytes.SplitSeq(m.Payload, []byte("\n")) {
				dst = append(textio.AppendLine(dst, line, true), '\n')
			}
			return dst
		}, nil
	case "json":
		return newJSON(), nil
	}
	return nil, command.Usagef("--format is %q; want text, payload, json or hex", name)
}
