package textio

import (
	"bytes"
	"fmt"
	"strconv"
	"unicode"
	"unicode/utf8"
)

// AppendLine appends b so that it stays on one line. For a terminal it also
// escapes whatever else could move the cursor or disguise the text.
func AppendLine(dst, b []byte, terminal bool) []byte {
	return Escape(append(dst, b...), len(dst), terminal)
}

// Escape is AppendLine for what dst has from start on.
func Escape(dst []byte, start int, terminal bool) []byte {
	b := dst[start:]
	if !terminal && bytes.IndexByte(b, '\n') < 0 && bytes.IndexByte(b, '\r') < 0 {
		return dst
	}
	for dst, b = dst[:start], bytes.Clone(b); len(b) > 0; {
		r, size := utf8.DecodeRune(b)
		switch {
		case terminal && r == utf8.RuneError && size == 1:
			dst = fmt.Appendf(dst, `\x%02x`, b[0])
		case r == '\n', r == '\r', terminal && (unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)):
			quoted := strconv.QuoteRuneToASCII(r)
			dst = append(dst, quoted[1:len(quoted)-1]...)
		default:
			dst = append(dst, b[:size]...)
		}
		b = b[size:]
	}
	return dst
}

// Printable returns s as one line that is safe on a terminal.
func Printable(s string) string { return string(AppendLine(nil, []byte(s), true)) }
