package rig

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// A Process is a program running in the background.
type Process struct {
	pid    atomic.Int64
	exited chan struct{}
	err    error
	silent chan struct{} // closed when the program and its children have all closed their output

	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs cmd until the test ends, and shows its output if the test fails.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{exited: make(chan struct{}), silent: make(chan struct{})}
	// exec's own pipe would close when the program exits, under a successor that it has started.
	output, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdout, cmd.Stderr = input, input
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := errors.Join(cmd.Start(), input.Close()); err != nil {
		t.Fatal(err)
	}
	p.pid.Store(int64(cmd.Process.Pid))
	go func() {
		defer close(p.silent)
		_, _ = io.Copy(p, output) // it ends with the output, or with the test
	}()
	go func() {
		defer close(p.exited)
		p.err = cmd.Wait()
		select {
		case <-p.silent:
		case <-time.After(time.Second):
		}
	}()
	t.Cleanup(func() {
		defer output.Close()
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // with its children; it may be gone
		<-p.exited
		if output := p.Output(); t.Failed() {
			t.Logf("output of %s:\n%s", filepath.Base(cmd.Path), output[max(len(output)-4000, 0):])
		}
	})
	return p
}

func (p *Process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

// Output returns what the program has printed so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// PID returns the program's process id, which after an upgrade is its successor's.
func (p *Process) PID() int { return int(p.pid.Load()) }

// Signal sends the program a signal.
func (p *Process) Signal(signal syscall.Signal) error { return syscall.Kill(p.PID(), signal) }

// Wait returns how the program's first process ended.
func (p *Process) Wait() error {
	<-p.exited
	return p.err
}

// Stop sends SIGTERM and waits for the program and its children to end. It returns how
// the first process did.
func (p *Process) Stop() error {
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-p.silent:
		return p.Wait()
	case <-time.After(time.Minute):
		return errors.New("still running a minute after SIGTERM")
	}
}
