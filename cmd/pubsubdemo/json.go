package main

import (
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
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
		quoted, _ := json.Marshal(string(value), jsontext.EscapeForHTML(true), jsontext.EscapeForJS(true)) // UTF-8 always encodes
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
	PeerBase64    string  `json:"peer_base64"`
}

const wantRecord = `want one object a line, such as {"topic":"t","payload":"p"}, with bytes that aren't text in topic_base64 or payload_base64`

func decodeJSON(line []byte) (string, []byte, error) {
	var r record
	// A misspelt topic must not pass for none.
	if err := json.Unmarshal(line, &r, json.RejectUnknownMembers(true)); err != nil {
		return "", nil, fmt.Errorf("bad JSON: %s; %s", flawOf(err), wantRecord)
	} else if r.Payload == nil && r.PayloadBase64 == nil {
		return "", nil, errors.New(`there is no "payload" or "payload_base64"`)
	}
	topic, err := decodeField("topic", r.Topic, r.TopicBase64)
	if err != nil {
		return "", nil, err
	}
	payload, err := decodeField("payload", r.Payload, r.PayloadBase64)
	return string(topic), payload, err
}

// flawOf says what is wrong with a line, without the names of Go's types and packages.
func flawOf(err error) string {
	flaw, wellFormed := errors.AsType[*json.SemanticError](err)
	switch {
	case !wellFormed:
		_, why, _ := strings.Cut(err.Error(), ": ")
		return why
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Sprintf("unknown key %q", flaw.JSONPointer.LastToken())
	case flaw.JSONPointer == "":
		return "it is not an object"
	}
	return fmt.Sprintf("%q is not a string", flaw.JSONPointer.LastToken())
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
