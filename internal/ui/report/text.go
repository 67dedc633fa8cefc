package report

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"
)

// lineWidth is where prose is wrapped.
const lineWidth = 100

func writeText(out *bytes.Buffer, v view) {
	wrap(out, "tpsproxy report: ", v.Summary)
	if v.Note != "" {
		wrap(out, "Note: ", v.Note)
	}
	for _, p := range v.Problems {
		wrap(out, "Problem: ", p)
	}
	for _, w := range v.Warnings {
		wrap(out, "Warning: ", w)
	}
	for _, s := range v.Sections {
		s.writeText(out)
	}
	out.WriteString("\nFormulas\n")
	writeFacts(out, v.Formulas, 16)
}

func (s section) writeText(out *bytes.Buffer) {
	fmt.Fprintf(out, "\n%s\n%s\n", s.Title, strings.Repeat("=", min(utf8.RuneCountInString(s.Title), lineWidth)))
	for _, lead := range s.Lead {
		wrap(out, "  ", lead.Text)
	}
	for _, t := range s.Tiles {
		if t.Value != none {
			writeFacts(out, []fact{{t.Label, t.Value + " " + t.Unit}}, 12)
		}
	}
	for _, l := range s.Lists {
		fmt.Fprintf(out, "\n%s\n", l.Title)
		writeFacts(out, l.Facts, l.labelWidth())
	}
	if s.Why != nil {
		s.Why.writeText(out)
	}
	for _, t := range s.Tables {
		t.writeText(out)
	}
	if len(s.Caveats) > 0 {
		out.WriteString("\n")
	}
	for _, c := range s.Caveats {
		wrap(out, "Warning: ", c)
	}
}

func (l list) labelWidth() int {
	width := 12
	for _, f := range l.Facts {
		width = max(width, len(f.Label))
	}
	return width
}

func (e *explanation) writeText(out *bytes.Buffer) {
	out.WriteString("\nWhy requests missed\n")
	for _, r := range e.Reasons {
		label := r.Label
		for _, sentence := range r.Sentences {
			writeFacts(out, []fact{{label, sentence}}, 12)
			label = ""
		}
		lead := "Worst:"
		for _, request := range r.Worst {
			wrap(out, fmt.Sprintf("%22s ", lead), request)
			lead = ""
		}
	}
	if e.Note != "" {
		wrap(out, "  ", e.Note)
	}
}

func writeFacts(out *bytes.Buffer, facts []fact, labelWidth int) {
	for _, f := range facts {
		wrap(out, fmt.Sprintf("  %-*s  ", labelWidth, f.Label), f.Value)
	}
}

// wrap writes text after a lead, with further lines indented to match.
func wrap(out *bytes.Buffer, lead, text string) {
	out.WriteString(lead)
	column := len(lead)
	for i, word := range strings.Split(text, " ") {
		length := utf8.RuneCountInString(word)
		switch {
		case i == 0:
		case column+1+length > lineWidth:
			out.WriteString("\n" + strings.Repeat(" ", len(lead)))
			column = len(lead)
		default:
			out.WriteString(" ")
			column++
		}
		out.WriteString(word)
		column += length
	}
	out.WriteString("\n")
}

func (t table) writeText(out *bytes.Buffer) {
	out.WriteString("\n" + t.Title)
	if t.Subtitle != "" {
		out.WriteString(" (" + t.Subtitle + ")")
	}
	out.WriteString("\n")
	rows, widths := append([]row{{Cells: t.Head}}, t.Rows...), make([]int, len(t.Head))
	for _, r := range rows {
		for i, cell := range r.Cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, r := range rows {
		var line string
		for i, cell := range r.Cells {
			if t.IsName(i) {
				line += fmt.Sprintf("  %-*s", widths[i], cell)
			} else {
				line += fmt.Sprintf("  %*s", widths[i], cell)
			}
		}
		out.WriteString(strings.TrimRight(line, " ") + "\n")
	}
}
