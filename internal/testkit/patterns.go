package testkit

import "strings"

// Matches is the documented rule for a pattern and a body with the usual separator,
// written the slow way.
func Matches(pattern, body string) bool {
	topic, _, split := strings.Cut(body, "|")
	if !split && !strings.HasSuffix(pattern, "*") {
		return pattern == ""
	}
	return globs(pattern, topic)
}

func globs(pattern, text string) bool {
	switch {
	case pattern == "*":
		return true
	case pattern == "":
		return text == ""
	case pattern[0] != '*':
		return text != "" && text[0] == pattern[0] && globs(pattern[1:], text[1:])
	}
	return globs(pattern[1:], text) || text != "" && text[0] != '.' && text[0] != '/' && globs(pattern, text[1:])
}
