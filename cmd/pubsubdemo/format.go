package main

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"unicode/utf8"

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
		return func(dst []byte, m pubsub.Message) []byte {
			return append(hex.AppendEncode(appendHead(dst, pubsub.Message{Topic: m.Topic}), m.Payload), '\n')
		}, nil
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

func newJSON() format {
	var peer *pubsub.Peer
	var tail []byte
	return func(dst []byte, m pubsub.Message) []byte {
		if m.Peer != peer {
			peer, tail = m.Peer, append(appendField(tail[:0], `,"peer`, []byte(m.Peer.Addr)), "}\n"...)
		}
		dst = appendField(dst, `{"topic`, []byte(m.Topic))
		return append(appendField(dst, `,"payload`, m.Payload), tail...)
	}
}

// verbatim marks the bytes that stand for themselves in a JSON string.
var verbatim = func() (table [256]bool) {
	for b := ' '; b <= '~'; b++ {
		table[b] = b != '"' && b != '\\'
	}
	return table
}()

// appendField finishes a key and adds its value. JSON strings can't hold bytes
// that aren't UTF-8, so those go in base64 under a longer key.
func appendField(dst []byte, key string, value []byte) []byte {
	dst = append(dst, key...)
	for _, b := range value {
		if verbatim[b] {
			continue
		}
		if !utf8.Valid(value) {
			return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), value), '"')
		}
		quoted, _ := json.Marshal(string(value)) // a string always encodes
		dst = append(dst, `":`...)
		for _, r := range string(quoted) {
			if r >= 0x7f && r <= 0x9f { // legal in JSON, and commands to a terminal
				dst = fmt.Appendf(dst, `\u%04x`, r)
			} else {
				dst = utf8.AppendRune(dst, r)
			}
		}
		return dst
	}
	return append(append(append(dst, `":"`...), value...), '"')
}
