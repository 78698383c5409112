// Package spawn runs copies of the present executable as child processes.
//
// A child's stdin is a pipe that the parent holds and never writes to. The
// kernel closes it however the parent ends, and the child then exits, so there
// are no orphans on any system.
package spawn

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
)

// reportMark starts the line on which a child reports to its parent.
const reportMark = "\x1e"

// A Group is a set of children, each of which may report one R. Its methods
// are for one goroutine.
type Group[R any] struct {
	stdout, stderr io.Writer
	fail           context.CancelCauseFunc
	children       []*child[R]
	running        sync.WaitGroup
}

type child[R any] struct {
	lifeline io.Closer
	report   R
	err      error
}

// NewGroup returns a group, and a context that ends when a child fails, with
// that failure as its cause. Each line that a child prints is one Write to
// stdout or stderr, which must be safe for concurrent use, as files are.
func NewGroup[R any](ctx context.Context, stdout, stderr io.Writer) (*Group[R], context.Context) {
	ctx, fail := context.WithCancelCause(ctx)
	return &Group[R]{stdout: stdout, stderr: stderr, fail: fail}, ctx
}

// Start starts a child, which must call [Adopt].
func (g *Group[R]) Start(name string, args ...string) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	cmd := exec.Command(self, args...) //nolint:noctx // the lifeline ends it
	lifeline, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	stderr, errErr := cmd.StderrPipe()
	if err = errors.Join(inErr, outErr, errErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	c := &child[R]{lifeline: lifeline}
	g.children = append(g.children, c)
	g.running.Go(func() {
		var lastWords string
		var pipes sync.WaitGroup
		pipes.Go(func() { lastWords = c.relay(stderr, g.stderr) })
		c.relay(stdout, g.stdout)
		pipes.Wait()
		if err := cmd.Wait(); err != nil {
			if lastWords != "" && cmd.ProcessState.Exited() {
				err = fmt.Errorf("%w, after %q", err, lastWords)
			}
			c.err = fmt.Errorf("%s (pid %d) failed: %w", name, cmd.Process.Pid, err)
			g.fail(c.err)
		}
	})
	return nil
}

// relay copies whole lines, and returns the last.
func (c *child[R]) relay(from io.Reader, to io.Writer) (last string) {
	for lines := bufio.NewReader(from); ; {
		line, _ := lines.ReadString('\n') // after an error the next line is empty
		if line == "" {
			return last
		}
		if report, ok := strings.CutPrefix(line, reportMark); ok {
			c.err = json.Unmarshal([]byte(report), &c.report)
			continue
		}
		last = strings.TrimSuffix(line, "\n")
		_, _ = io.WriteString(to, last+"\n") // the parent's own writes will fail too
	}
}

// Wait waits for the children to exit. It returns their reports in the order
// of their start, and an error that names each child that failed.
func (g *Group[R]) Wait() ([]R, error) {
	g.running.Wait()
	var reports []R
	var errs []error
	for _, c := range g.children {
		reports, errs = append(reports, c.report), append(errs, c.err)
	}
	return reports, errors.Join(errs...)
}

// Stop makes any remaining children exit, and waits for them.
func (g *Group[R]) Stop() {
	for _, c := range g.children {
		_ = c.lifeline.Close() // it is closed already if the child has exited
	}
	g.running.Wait()
	g.fail(nil)
}

// Adopt makes this process exit when its parent does, or calls Stop.
func Adopt() {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
}

// Report sends a value to the parent.
func Report[R any](report R) error {
	text, err := json.Marshal(report)
	if err == nil {
		_, err = fmt.Printf("%s%s\n", reportMark, text)
	}
	return err
}
