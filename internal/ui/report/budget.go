package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/memlimit"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// maxSeries is how many combinations of instance, upstream, model, fingerprint and labels are reported on.
const maxSeries = 100_000

// The bytes that a report takes at its peak, garbage included. They are rounded up from measurements.
const (
	baseBytes   = 100 << 20 // Go maps its heap 64 MiB at a time
	readBytes   = 16        // to know a record again, even one outside the window
	keptBytes   = 160
	seriesBytes = 8 << 10
	// A detailed series has a level of concurrency for each record, up to levelsPerSeries.
	levelBytes, levelsPerSeries = 600, 24
	nameCopies                  = 8
)

// A budget is the memory that a report may take. Go cannot recover from running out, so an
// input is refused as soon as it is seen to need more.
type budget struct {
	bytes     int64 // 0 if no limit is known
	limitedBy string
}

func newBudget() budget {
	bytes, limitedBy := memlimit.Available()
	return budget{bytes, limitedBy}
}

// check refuses a dataset that has grown too large after so many records were read.
func (b budget) check(read int, data *analysis.Dataset) error {
	size := data.Footprint()
	if size.Series > maxSeries {
		return fmt.Errorf("the records have over %s combinations of %s, which is the limit: %s",
			format.Count(maxSeries), strings.Join(append([]string{"instance, upstream, model, fingerprint"}, data.By...), ", "), advice(data))
	}
	detailed := min(cmp.Or(data.Expected.Detailed, size.Series), size.Series)
	need := int64(read)*readBytes + int64(size.Records)*keptBytes + int64(size.Series)*seriesBytes +
		int64(min(size.Records, detailed*levelsPerSeries))*levelBytes + int64(size.NameBytes)*nameCopies
	// A small input is always tried, since a process that runs at all has some room left.
	if b.bytes == 0 || need <= max(b.bytes-baseBytes, b.bytes/8) {
		return nil
	}
	return fmt.Errorf("the input is too large: %s leaves %s MB, which the first %s would fill: allow more memory, or %s",
		b.limitedBy, format.Count(int(b.bytes/1e6)), format.Counted(read, "record"), advice(data))
}

func advice(data *analysis.Dataset) string {
	const inParts = "report on a part at a time, with -since and -until or with fewer files"
	if len(data.By) > 0 {
		return "give -by a label with fewer values, or " + inParts
	}
	return inParts
}
