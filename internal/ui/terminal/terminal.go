// Package terminal shows progress to a person, and nothing to a pipe or a file.
package terminal

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"
)

// Is reports whether an input or an output is a terminal.
func Is[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// A StatusLine is one line that is rewritten in place.
type StatusLine struct {
	Out io.Writer
	// Shown is set from the first Show until Clear.
	Shown bool
}

// NewStatusLine returns a line that shows only if out is a terminal.
func NewStatusLine(out io.Writer) *StatusLine {
	if !Is(out) {
		out = io.Discard
	}
	return &StatusLine{Out: out}
}

const eraseLine = "\r\x1b[K"

// Show replaces the line's text.
func (l *StatusLine) Show(text string) {
	l.Shown = true
	fmt.Fprint(l.Out, eraseLine, text)
}

// Clear removes the line, if it was shown.
func (l *StatusLine) Clear() {
	if l.Shown {
		l.Shown = false
		fmt.Fprint(l.Out, eraseLine)
	}
}
