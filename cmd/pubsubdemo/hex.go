package main

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// hexDelimiter returns what stands between topic and payload in a line of hex:
// the separator, unless that would read as a digit or as the end of the line.
func hexDelimiter(body filter.Format) byte {
	if strings.IndexByte("0123456789abcdefABCDEF\r\n", body.Sep) >= 0 {
		return '|'
	}
	return body.Sep
}

func newHex(delimiter byte, terminal bool) format {
	tail := textio.AppendLine(nil, []byte{delimiter}, terminal)
	return func(dst []byte, m pubsub.Message) []byte {
		if m.Topic != "" || len(m.Payload) == 0 { // an empty message must not be a blank line
			dst = append(appendTopic(dst, m.Topic, terminal), tail...)
		}
		return append(hex.AppendEncode(dst, m.Payload), '\n')
	}
}

// appendTopic escapes a topic so that unescape gives it back from a line.
func appendTopic(dst []byte, topic string, terminal bool) []byte {
	if topic != "" && topic[0] >= textio.MarkStart {
		if r, size := utf8.DecodeRuneInString(topic); r == '\ufeff' || size == 1 { // it could pass for a byte order mark
			quoted := strconv.QuoteToASCII(topic[:size])
			dst, topic = append(dst, quoted[1:len(quoted)-1]...), topic[size:]
		}
	}
	return textio.Escape(append(dst, strings.ReplaceAll(topic, `\`, `\\`)...), len(dst), terminal)
}

func unescape(text string) (string, error) {
	var plain []byte
	for {
		i := strings.IndexByte(text, '\\')
		if i < 0 {
			return string(plain) + text, nil
		}
		r, multibyte, rest, err := strconv.UnquoteChar(text[i:], 0)
		if err != nil {
			return "", fmt.Errorf(`the topic has a bad escape at %#.10q; write a backslash as \\`, text[i:])
		}
		if plain, text = append(plain, text[:i]...), rest; multibyte {
			plain = utf8.AppendRune(plain, r)
		} else {
			plain = append(plain, byte(r))
		}
	}
}

// decodeHex splits at the last delimiter, because an escape may contain one.
func decodeHex(line []byte, delimiter byte) (topic string, payload []byte, err error) {
	at := bytes.LastIndexByte(line, delimiter)
	if topic, err = unescape(string(line[:max(at, 0)])); err != nil {
		return "", nil, err
	}
	digits := bytes.Trim(line[at+1:], " \t")
	if payload, err = hex.AppendDecode(nil, digits); errors.Is(err, hex.ErrLength) {
		err = errors.New("the payload has an odd number of hexadecimal digits")
	} else if err != nil {
		err = fmt.Errorf("%.40q is not hexadecimal; want a topic, %q and the payload's digits", digits, []byte{delimiter})
	}
	return topic, payload, err
}
