// Package records writes and reads the records file, which has one line of JSON for
// each request. docs/definitions.md has its fields.
package records

import (
	"encoding/json"

	"github.com/tpsproxy/tpsproxy/internal/linewriter"
	"github.com/tpsproxy/tpsproxy/meter"
)

// Write queues a record as one line. It never blocks, so it may be called from a
// [meter.Observer]. A line that cannot be written later is counted by out.
func Write(out *linewriter.Writer, r *meter.Record) error { return json.NewEncoder(out).Encode(r) }
