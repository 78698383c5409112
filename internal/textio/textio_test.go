package textio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"
	"unicode/utf8"

	encodings "golang.org/x/text/encoding/unicode"
)

func read(r io.Reader, limit int) (lines []string, err error) {
	err = EachLine(r, limit, func(line []byte) error {
		lines = append(lines, string(line))
		return nil
	})
	return lines, err
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "wetter|schön\n\n气象|晴 🌞\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16 := func(order encodings.Endianness) string {
		text, _ := encodings.UTF16(order, encodings.UseBOM).NewEncoder().String(crlf)
		return text
	}
	for name, text := range map[string]string{
		"clean": clean, "CRLF": crlf, "no last newline": strings.TrimSpace(clean), "UTF-8 BOM": "\ufeff" + crlf,
		"UTF-16LE": utf16(encodings.LittleEndian), "UTF-16BE": utf16(encodings.BigEndian),
		"joined by cat": "\ufeffwetter|schön\n\ufeff\n\ufeff\ufeff气象|晴 🌞\n\ufeff",
	} {
		got, err := read(iotest.OneByteReader(strings.NewReader(text)), 100)
		if want := []string{"wetter|schön", "", "气象|晴 🌞"}; err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestJoinedUTF16Files(t *testing.T) {
	const file = "\xff\xfea\x00\n\x00"
	if got, err := read(strings.NewReader(file+file), 100); !slices.Equal(got, []string{"a", "a"}) || err != nil {
		t.Errorf("%q, %v", got, err)
	}
	if got, err := read(strings.NewReader("b\n"+file), 100); !slices.Equal(got, []string{"b"}) || !errors.Is(err, errMixed) {
		t.Errorf("after UTF-8: %q, %v", got, err)
	}
}

func TestBareCRIsNamed(t *testing.T) {
	if got, err := read(strings.NewReader("a|1\rb|2\r"), 100); got != nil || !errors.Is(err, errBareCR) {
		t.Errorf("%q, %v", got, err)
	}
}

func TestLongLines(t *testing.T) {
	for _, limit := range []int{5, lineBuffer - 1, lineBuffer, 3*lineBuffer - 1} {
		longest := strings.Repeat("x", limit)
		got, err := read(strings.NewReader("a\n\ufeff"+longest+"\r\n"+longest+"y\nb\n"), limit)
		if !slices.Equal(got, []string{"a", longest}) || !strings.HasPrefix(fmt.Sprint(err), "line 3: message too large") {
			t.Errorf("limit %d: %d lines, %v", limit, len(got), err)
		}
	}
	endless := zeros{}
	if _, err := read(endless, 10); err == nil {
		t.Error("an endless line was accepted")
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestAShortFirstLineIsNotHeldBack(t *testing.T) {
	r, w := io.Pipe()
	go fmt.Fprintln(w, "a")
	if err := EachLine(r, 10, func([]byte) error { return io.ErrNoProgress }); !errors.Is(err, io.ErrNoProgress) {
		t.Error(err)
	}
}

func TestAReadErrorIsNotAnEnd(t *testing.T) {
	got, err := read(io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(io.ErrClosedPipe)), 10)
	if !slices.Equal(got, []string{"whole"}) || !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("%q, %v", got, err)
	}
}

func FuzzEachLine(f *testing.F) {
	f.Add("a\r\n\nb")
	f.Add("\xff\xfea\x00\n\x00")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := read(strings.NewReader(text), 20)
		if strings.Contains(text, "\ufeff") || strings.Contains(text, "\xff\xfe") || strings.Contains(text, "\xfe\xff") || errors.Is(err, errBareCR) && !strings.Contains(text, "\n") {
			return
		}
		var want []string
		tooLong := false
		for line := range strings.Lines(text) {
			if line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"); len(line) > 20 {
				tooLong = true
				break
			}
			want = append(want, line)
		}
		if !slices.Equal(got, want) || tooLong != (err != nil) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}

func FuzzAppendLine(f *testing.F) {
	f.Add([]byte("a\nb\r\x1b[2J\u009b\xff\u202e"))
	f.Fuzz(func(t *testing.T, b []byte) {
		piped, shown := AppendLine(nil, b, false), AppendLine(nil, b, true)
		if string(piped) != strings.NewReplacer("\n", `\n`, "\r", `\r`).Replace(string(b)) {
			t.Fatalf("for a pipe: %q", piped)
		}
		if !utf8.Valid(shown) || bytes.ContainsFunc(shown, unicode.IsControl) || bytes.ContainsRune(shown, '\u202e') {
			t.Fatalf("for a terminal: %q", shown)
		}
	})
}

func TestOutputKeepsOrderAndReportsFailure(t *testing.T) {
	var got, want bytes.Buffer
	var reported int64
	out := NewOutput(&got, func(total int64) { reported = total }, func(error) {})
	for i := range 2000 {
		part := bytes.Repeat([]byte{byte(i)}, i*i%50_000)
		want.Write(part)
		_, _ = out.Add(part)
	}
	if err := out.Close(); err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) || reported != int64(want.Len()) {
		t.Errorf("%d bytes of %d, %v", got.Len(), want.Len(), err)
	}

	r, w := io.Pipe()
	_ = r.Close()
	failed := make(chan error, 1)
	out = NewOutput(w, func(int64) { t.Error("a failed write counted") }, func(err error) { failed <- err })
	if _, _ = out.Add([]byte("x")); !errors.Is(<-failed, io.ErrClosedPipe) || out.Close() == nil {
		t.Error("a failed write went unreported")
	}
}
