// Package textio reads lines as people save them, and writes messages so that
// they stay text.
package textio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

const lineBuffer = 256 << 10

// MarkStart is the lowest byte that a byte order mark can start with.
const MarkStart = 0xef

// A LineError is an error at one line of the input.
type LineError struct {
	Number int // from 1
	Err    error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Number, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// EachLine calls f for each line as soon as it has arrived, without its LF or
// CRLF. A byte order mark selects UTF-8 or UTF-16; otherwise bytes pass as they
// are. A mark that starts a later line, as in files joined by cat, is dropped too.
// An error, from f too, is a [LineError].
func EachLine(r io.Reader, limit int, f func(line []byte) error) error {
	return GatherLines(r, limit, f, func() error { return nil })
}

// GatherLines is EachLine for an f that gathers lines, which stay valid until flush.
// That is called after a few hundred at most, before any wait for input, and at the
// end. Its error is that of the first of its lines.
func GatherLines(r io.Reader, limit int, f func(line []byte) error, flush func() error) error {
	const most = 256
	in := bufio.NewReaderSize(r, lineBuffer)
	// The decoder waits for three bytes, which would hold up a short first line
	// of a live stream.
	if first, _ := in.Peek(1); len(first) == 1 && first[0] >= MarkStart {
		in = bufio.NewReaderSize(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), lineBuffer)
	}
	var long []byte
	first, whole := 1, 0 // the first line since the last flush; the buffered bytes of whole lines
	end := func(err error) error {
		if failed := flush(); failed != nil {
			return &LineError{first, failed}
		}
		return err
	}
	for number, more := 1, true; more; number++ {
		if whole == 0 || number-first == most {
			if err := end(nil); err != nil {
				return err
			}
			first = number
		}
		line, err := in.ReadSlice('\n')
		if whole -= len(line); whole < 0 {
			buffered, _ := in.Peek(in.Buffered()) // it has that much
			whole = bytes.LastIndexByte(buffered, '\n') + 1
		}
		if err != nil {
			whole = 0
			for long = append(long[:0], line...); errors.Is(err, bufio.ErrBufferFull) && len(long) <= limit+len(utf8Mark+"\r"); long = append(long, line...) {
				line, err = in.ReadSlice('\n')
			}
			if line = long; errors.Is(err, io.EOF) && len(line) == 0 {
				return nil
			}
			if more = err == nil; errors.Is(err, io.EOF) {
				err = nil
			} else if errors.Is(err, bufio.ErrBufferFull) {
				err = TooLarge(limit)
			}
		}
		if len(line) > 0 && line[0] >= MarkStart && err == nil {
			if line, err = dropMarks(line); len(line) == 0 && err == nil {
				return end(nil) // the last file has nothing but its mark
			}
		}
		switch line = chop(chop(line, '\n'), '\r'); {
		case !more && number == 1 && bytes.IndexByte(line, '\r') >= 0:
			err = errBareCR
		case err != nil:
		case len(line) > limit:
			err = TooLarge(limit)
		default:
			err = f(line)
		}
		if err != nil {
			return end(&LineError{number, err})
		}
	}
	return end(nil)
}

// TooLarge is the error for an input over --max-size.
func TooLarge(limit int) error {
	return fmt.Errorf("%w: the limit is %d bytes (see --max-size)", wire.ErrTooLarge, limit)
}

var errBareCR = errors.New(`the input's lines end in CR alone; convert them with tr '\r' '\n'`)

var errMixed = errors.New("UTF-16 text starts here, in an input that began otherwise; convert each file to UTF-8 before joining them")

const utf8Mark = "\ufeff"

func dropMarks(line []byte) ([]byte, error) {
	if (bytes.HasPrefix(line, []byte("\xff\xfe")) || bytes.HasPrefix(line, []byte("\xfe\xff"))) && bytes.IndexByte(line, 0) >= 0 {
		return nil, errMixed
	}
	for bytes.HasPrefix(line, []byte(utf8Mark)) {
		line = line[len(utf8Mark):]
	}
	return line, nil
}

func chop(line []byte, end byte) []byte {
	if n := len(line) - 1; n >= 0 && line[n] == end {
		return line[:n]
	}
	return line
}
