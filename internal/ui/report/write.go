package report

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A Format is a way to write a report. It is a [flag.Value].
type Format string

// The formats.
const (
	Text Format = "text"
	JSON Format = "json"
	HTML Format = "html"
	CSV  Format = "csv"
)

func (f *Format) String() string { return string(*f) }

// Set takes the name of a format.
func (f *Format) Set(name string) error {
	named := Format(strings.ToLower(name))
	if named != Text && named != JSON && named != HTML && named != CSV {
		return errors.New("the formats are text, json, csv and html")
	}
	*f = named
	return nil
}

// Write writes the report. In every format, names and notes stay plain text.
func (r *Report) Write(w io.Writer, f Format) error {
	var out bytes.Buffer
	var err error
	switch f {
	case JSON:
		err = r.writeJSON(w)
	case CSV:
		err = r.writeCSV(&out)
	case HTML:
		v := r.view()
		if r.Replicas != nil { // in text, these are the sweep's closing lines
			v.Sections = slices.Insert(v.Sections, 0, r.Replicas.section())
		}
		err = page.Execute(&out, v)
	default:
		writeText(&out, r.view())
	}
	if err == nil {
		_, err = out.WriteTo(w)
	}
	if err != nil {
		return fmt.Errorf("writing the report: %w", err)
	}
	return nil
}
