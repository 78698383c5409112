package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/mangrove-sp/mangrove/pubsub"
)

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

// A record is a line of JSON. A nil field is absent.
type record struct {
	Topic         *string `json:"topic"`
	TopicBase64   *string `json:"topic_base64"`
	Payload       *string `json:"payload"`
	PayloadBase64 *string `json:"payload_base64"`
	Peer          string  `json:"peer"`
}

const wantRecord = `want one object a line, such as {"topic":"t","payload":"p"}`

func decodeJSON(line []byte) (string, []byte, error) {
	var r record
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields() // a misspelt topic must not pass for none
	err := decoder.Decode(&r)
	switch wrong, _ := errors.AsType[*json.UnmarshalTypeError](err); {
	case !utf8.Valid(line): // package json would replace the bytes
		return "", nil, errors.New("the JSON is not UTF-8; other bytes go in topic_base64 or payload_base64")
	case wrong != nil && wrong.Field != "":
		return "", nil, fmt.Errorf("%q is a JSON %s; want a string", wrong.Field, wrong.Value)
	case wrong != nil:
		return "", nil, fmt.Errorf("this is a JSON %s; %s", wrong.Value, wantRecord)
	case err != nil:
		return "", nil, fmt.Errorf("bad JSON: %s; %s", strings.TrimPrefix(err.Error(), "json: "), wantRecord)
	case !isBlank(line[decoder.InputOffset():]):
		return "", nil, errors.New("more follows the JSON object; " + wantRecord)
	case r.Payload == nil && r.PayloadBase64 == nil:
		return "", nil, errors.New(`there is no "payload" or "payload_base64"`)
	}
	if isAltered(r.Topic, line) || isAltered(r.Payload, line) {
		return "", nil, errors.New(`a \u escape is half of a surrogate pair; bytes that aren't text go in topic_base64 or payload_base64`)
	}
	topic, err := decodeField("topic", r.Topic, r.TopicBase64)
	if err != nil {
		return "", nil, err
	}
	payload, err := decodeField("payload", r.Payload, r.PayloadBase64)
	return string(topic), payload, err
}

// isAltered reports whether text has a U+FFFD that its line lacks, which is
// what package json makes of a lone surrogate.
func isAltered(text *string, line []byte) bool {
	return text != nil && strings.Contains(*text, "\ufffd") &&
		!bytes.Contains(line, []byte("\ufffd")) && !bytes.Contains(bytes.ToLower(line), []byte(`\ufffd`))
}

// decodeField is the inverse of appendField.
func decodeField(key string, text, encoded *string) ([]byte, error) {
	switch {
	case text != nil && encoded != nil:
		return nil, fmt.Errorf(`give "%s" or "%[1]s_base64", not both`, key)
	case text != nil:
		return []byte(*text), nil
	case encoded == nil:
		return nil, nil
	}
	value, err := base64.StdEncoding.DecodeString(*encoded)
	if err != nil {
		return nil, fmt.Errorf(`"%s_base64": %w`, key, err)
	}
	return value, nil
}
