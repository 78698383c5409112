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
	// The head is the topic and the separator, as server would read them back.
	var topic string
	var head []byte
	appendHead := func(dst []byte, m pubsub.Message) []byte {
		if m.Topic == "" {
			if prefix, _ := body.Prefix("", m.Payload); !prefix.HasSep {
				return dst
			}
		}
		if head == nil || m.Topic != topic {
			topic, head = m.Topic, textio.AppendLine(head[:0], append([]byte(m.Topic), body.Sep), terminal)
		}
		return append(dst, head...)
	}
	switch name {
	case "text":
		return func(dst []byte, m pubsub.Message) []byte {
			return append(textio.AppendLine(appendHead(dst, m), m.Payload, terminal), '\n')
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
