package testkit

import (
	"os/exec"
	"testing"
)

// A Process is a program that a test has started. The test's end kills it.
type Process struct {
	*exec.Cmd
	Out, Err Buffer
	exited   chan struct{}
}

// Start starts cmd, collecting whichever of its outputs goes nowhere yet.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.Out
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.Err
	}
	OK(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // Exit looks at the state
		close(p.exited)
	}()
	t.Cleanup(p.Kill)
	return p
}

// Kill ends the process at once, and waits for it.
func (p *Process) Kill() {
	_ = p.Process.Kill()
	<-p.exited
}

// Status waits for the process, and returns its exit status, or -1 after a signal.
func (p *Process) Status(t testing.TB) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-Context(t).Done():
		t.Errorf("%v did not exit; stderr:\n%s", p.Args, &p.Err)
		p.Kill()
	}
	return p.ProcessState.ExitCode()
}

// Exits waits for the process, and fails the test unless it has this status.
func (p *Process) Exits(t testing.TB, status int) {
	t.Helper()
	if got := p.Status(t); got != status {
		t.Fatalf("%v exited with %d, want %d; stderr:\n%s", p.Args, got, status, &p.Err)
	}
}
