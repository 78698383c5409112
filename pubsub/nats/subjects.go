package nats

import (
	"net/url"
	"strings"
	"unicode"

	natsgo "github.com/nats-io/nats.go"
)

// A topic that is no valid subject is percent-encoded, and follows this token. One that
// would overrun the server's limit on a line travels in a header.
const (
	escapeToken    = "%"
	topicHeader    = "Mangrove-Topic"
	longestSubject = 1024
)

// isOrdinary reports whether a topic can be a subject's tokens as it is.
func isOrdinary(topic string) bool {
	odd := func(r rune) bool {
		return r == ' ' || r == '*' || r == '>' || r == unicode.ReplacementChar || !unicode.IsPrint(r)
	}
	return topic != "" && topic[0] != '.' && topic[len(topic)-1] != '.' && !strings.Contains(topic, "..") && !strings.ContainsFunc(topic, odd) &&
		topic != escapeToken && !strings.HasPrefix(topic, escapeToken+".") && len(topic) <= longestSubject
}

// subjectFor also returns what goes in the header, if anything.
func subjectFor(stream, topic string) (subject, header string) {
	if isOrdinary(topic) {
		return stream + "." + topic, ""
	}
	subject, escaped := stream+"."+escapeToken, strings.ReplaceAll(url.PathEscape(topic), ".", "%2E")
	if escaped == "" || len(escaped) > longestSubject {
		return subject, escaped
	}
	return subject + "." + escaped, ""
}

// topicOf is the reverse. A subject outside the stream's name is a topic as it stands.
func topicOf(stream, subject string, header natsgo.Header) string {
	topic := subject
	if first, rest, ok := strings.Cut(subject, "."); ok && first == stream {
		topic = rest
	}
	escaped, ok := strings.CutPrefix(topic, escapeToken+".")
	if topic == escapeToken {
		escaped, ok = header.Get(topicHeader), true
	}
	if !ok {
		return topic
	} else if original, err := url.PathUnescape(escaped); err == nil {
		return original
	}
	return topic
}

// covers reports whether one of a stream's subjects, which may have wildcards, takes a message's.
func covers(pattern, subject string) bool {
	want, wantRest, wantMore := strings.Cut(pattern, ".")
	have, haveRest, haveMore := strings.Cut(subject, ".")
	return want == ">" || (want == "*" || want == have) && wantMore == haveMore && (!wantMore || covers(wantRest, haveRest))
}
