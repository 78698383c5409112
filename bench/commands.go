package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
)

// The commands read and write files in memory, so that the two cores are theirs
// alone, and their output is checked afterwards. The time is that of the whole
// receiving process, started once the sender listens.

func (l *lab) command(ctx context.Context, j job, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, filepath.Join(l.dir, j.Lib), args...)
}

func listening(cmd *exec.Cmd) error { return startUntil(cmd, "listening") }

func scratchFile() (*os.File, error) {
	f, err := os.CreateTemp("/dev/shm", "mangrove-bench")
	if err == nil {
		err = os.Remove(f.Name())
	}
	return f, err
}

// lineMaker returns a function that appends a numbered line of the feed.
func lineMaker(j job) func(dst []byte, number int) []byte {
	topics, sizes, padding := j.topics(), j.sizes(), j.payload()
	return func(dst []byte, number int) []byte {
		dst = append(append(dst, topics[number%len(topics)]...), '|')
		end := len(dst) + int(sizes[number%sizeCycle])
		dst = strconv.AppendInt(dst, int64(number), 10)
		return append(append(dst, padding[:end-len(dst)]...), '\n')
	}
}

// serveLines starts a server on a file of numbered lines.
func (l *lab) serveLines(ctx context.Context, j job) (*exec.Cmd, error) {
	in, err := scratchFile()
	if err != nil {
		return nil, err
	}
	defer in.Close()
	w, appendLine := bufio.NewWriterSize(in, 1<<20), lineMaker(j)
	for i := range j.Count {
		_, _ = w.Write(appendLine(w.AvailableBuffer(), i)) // Flush reports it
	}
	err = w.Flush()
	if _, failed := in.Seek(0, io.SeekStart); errors.Join(err, failed) != nil {
		return nil, errors.Join(err, failed)
	}
	server := l.command(ctx, j, "server", "--url", j.URL)
	server.Stdin = in
	return server, listening(server)
}

// lines runs server to client in the format j.API, through j.Queue relays.
func lines(ctx context.Context, l *lab, j job) (result, error) {
	server, err := l.serveLines(ctx, j)
	if err != nil {
		return nil, err
	}
	url := j.URL
	for range j.Queue {
		to := "tcp://" + loopback.FreeAddr()
		relay := l.command(ctx, j, "forward", "--from", url, "--to", to)
		if err := listening(relay); err != nil {
			return nil, err
		}
		defer kill(relay)
		url = to
	}
	out, err := scratchFile()
	if err != nil {
		return nil, err
	}
	defer out.Close()
	client := l.command(ctx, j, "client", "--url", url, "--format", j.API, "--count", strconv.Itoa(j.Count), "--quiet")
	client.Stdout, client.Stderr = out, os.Stderr
	start := time.Now()
	err = client.Run()
	r := result{"rate": float64(j.Count) / time.Since(start).Seconds()}
	if err = errors.Join(err, server.Wait()); err != nil {
		return nil, err
	}

	printed := bufio.NewScanner(io.NewSectionReader(out, 0, 1<<62))
	var want []byte
	appendLine := lineMaker(j)
	for i := range j.Count {
		want = appendLine(want[:0], i)
		payload := want[bytes.IndexByte(want, '|')+1 : len(want)-1]
		if j.API == "hex" {
			payload = hex.AppendEncode(nil, payload)
		}
		if !printed.Scan() || !bytes.Contains(printed.Bytes(), payload) || j.API == "text" && !bytes.Equal(printed.Bytes(), want[:len(want)-1]) {
			return nil, fmt.Errorf("line %d is %q", i, printed.Bytes())
		}
	}
	return r, nil
}

// top times a server that top drains, and checks the total that top prints.
func top(ctx context.Context, l *lab, j job) (result, error) {
	server, err := l.serveLines(ctx, j)
	if err != nil {
		return nil, err
	}
	viewer := l.command(ctx, j, "top", "--url", j.URL)
	stdout, err := viewer.StdoutPipe()
	start := time.Now()
	if err = errors.Join(err, viewer.Start()); err != nil {
		return nil, err
	}
	defer kill(viewer)
	err = server.Wait()
	r := result{"rate": float64(j.Count) / time.Since(start).Seconds()}
	for printed := bufio.NewScanner(stdout); err == nil && printed.Scan(); {
		if bytes.Contains(printed.Bytes(), fmt.Appendf(nil, " messages=%d ", j.Count)) {
			return r, nil
		}
	}
	return nil, errors.Join(err, errors.New("top never counted every message"))
}

// stream sends a file of numbered blocks through pairdemo --stream, or with
// API "tcp" through two plain copying processes, and checks the copy.
func stream(ctx context.Context, l *lab, j job) (result, error) {
	in, inErr := scratchFile()
	out, outErr := scratchFile()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	defer in.Close()
	defer out.Close()
	block := make([]byte, j.Size)
	for i := range j.Count {
		binary.LittleEndian.PutUint64(block, uint64(i))
		// The copy's pages exist beforehand, so that the kernel's search for
		// free memory isn't what is measured.
		_, inErr = in.WriteAt(block, int64(i*j.Size))
		_, outErr = out.WriteAt(blank[:j.Size], int64(i*j.Size))
		if err := errors.Join(inErr, outErr); err != nil {
			return nil, err
		}
	}
	sender, receiver := l.command(ctx, j, "server", "--stream", "--url", j.URL), l.command(ctx, j, "client", "--stream", "--url", j.URL)
	if j.API == "tcp" {
		self, _ := os.Executable() // Run reports a bad path
		sender, receiver = exec.CommandContext(ctx, self, "copy", "out", j.URL), exec.CommandContext(ctx, self, "copy", "in", j.URL)
	}
	sender.Stdin, receiver.Stdout, receiver.Stderr = in, out, os.Stderr
	if err := listening(sender); err != nil {
		return nil, err
	}
	start := time.Now()
	err := receiver.Run()
	r := result{"rate": float64(j.Count) / time.Since(start).Seconds()}
	err = errors.Join(err, sender.Wait())
	for c, at := newChecker(&j, j.sizes()), int64(0); err == nil; at += int64(j.Size) {
		if _, err = out.ReadAt(block, at); err == nil {
			err = c.check(block)
		}
	}
	if errors.Is(err, errDone) {
		err = nil
	}
	return r, err
}

var blank = bytes.Repeat([]byte{0xff}, 64<<10)

// plainCopy is stream's peer: stdin to a bare TCP connection, or that to stdout.
func plainCopy(direction, url string) error {
	addr := strings.TrimPrefix(url, "tcp://")
	var from io.Reader = os.Stdin
	var to io.Writer = os.Stdout
	var err error
	if direction == "in" {
		from, err = new(net.Dialer).DialContext(ctx, "tcp", addr)
	} else {
		var ln net.Listener
		if ln, err = new(net.ListenConfig).Listen(ctx, "tcp", addr); err == nil {
			fmt.Fprintln(os.Stderr, "listening")
			to, err = ln.Accept()
		}
	}
	if err == nil {
		// The wrappers keep it to read and write, as with any other source.
		_, err = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 256<<10))
	}
	return err
}
