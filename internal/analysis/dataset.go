package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// A Dataset holds requests at 80 bytes each, and the ids of the worst. The zero value is empty, and it is
// safe for concurrent use.
type Dataset struct {
	// Expected is the options that Analyze will be given, as far as they are known
	// before the first record. It decides whose ids are kept, and which records Offer keeps.
	Expected Options
	// By names at most [MaxBy] header labels. Each of their values gets groups of its own.
	By []string

	mu      sync.Mutex // guards the rest
	samples []*Sample
	block   []Sample // the latest samples, which are allocated together
	series  []series
	numbers map[series]uint32
	// labels and builds are the names of labels and the fingerprints that have been seen.
	labels, builds map[string]bool
	sources        sourceTable
	worst          worstIDs
	// nameBytes is the length of the names in series.
	nameBytes int
	// declined counts the records that Offer did not keep, and declinedSpan is their time.
	declined     int
	declinedSpan Window
}

const (
	// MaxBy is as many labels as a record can have.
	MaxBy = 2
	// maxLabelNames and maxBuilds are how many of each a dataset tells apart.
	maxLabelNames = 16
	maxBuilds     = 256
)

// A series is all that requests can have in common, so that a sample needs only its number.
type series struct {
	subject
	instance, build string
}

// A subject is what a group is about.
type subject struct {
	upstream, model string
	labels          [MaxBy]string // the values of those in By
}

// Add takes a record, and does not keep it. It suits [meter.Observer].
func (ds *Dataset) Add(r *meter.Record) {
	sample := SampleOf(r)

	ds.mu.Lock()
	defer ds.mu.Unlock()
	key := ds.seriesOf(r)
	number, known := ds.numbers[key]
	if !known {
		if ds.numbers == nil {
			ds.numbers = map[series]uint32{}
		}
		number = uint32(len(ds.series))
		ds.numbers[key], ds.series = number, append(ds.series, key)
		ds.nameBytes += len(key.upstream) + len(key.model) + len(key.instance) + len(key.labels[0]) + len(key.labels[1])
	}
	sample.Series = number
	if r.SlowedBy != nil {
		sample.culpritSource = ds.sources.number(r.SlowedBy)
	}
	if len(ds.block) == cap(ds.block) {
		ds.block = make([]Sample, 0, 4096)
	}
	ds.block = append(ds.block, sample)
	added := &ds.block[len(ds.block)-1]
	ds.samples = append(ds.samples, added)
	if ds.Expected.inWindow(added) {
		ds.worst.offer(key.subject, added, ds.Expected.targets(), r)
	}
}

// Offer adds a record if it can bear on the Expected window. Of any other, only the time
// is noted, for an [EmptyWindowError].
func (ds *Dataset) Offer(r *meter.Record) {
	if ds.Expected.Bears(r) {
		ds.Add(r)
		return
	}
	sample := SampleOf(r)
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if ds.declined++; sample.Timed() {
		ds.declinedSpan = ds.declinedSpan.union(Window{sample.Start(), sample.End()})
	}
}

// union returns the window that spans both. A zero window adds nothing.
func (w Window) union(v Window) Window {
	if v.From.IsZero() {
		return w
	}
	if w.From.IsZero() || v.From.Before(w.From) {
		w.From = v.From
	}
	if v.To.After(w.To) {
		w.To = v.To
	}
	return w
}

// nothingIn returns the error for a window that has none of the samples.
func (ds *Dataset) nothingIn(all []*Sample) error {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if len(all)+ds.declined == 0 {
		return fmt.Errorf("%w: the input is empty", ErrNoRecords)
	}
	return &EmptyWindowError{Span(all).union(ds.declinedSpan)}
}

func (ds *Dataset) seriesOf(r *meter.Record) series {
	if ds.labels == nil {
		ds.labels, ds.builds = map[string]bool{}, map[string]bool{}
	}
	key := series{subject: subject{upstream: r.Upstream, model: cmp.Or(r.Model, meter.UnknownModel)}, instance: r.Instance}
	if admit(ds.builds, r.SystemFingerprint, maxBuilds) {
		key.build = r.SystemFingerprint
	}
	for i, name := range ds.By {
		if key.labels[i] = r.Labels[name]; key.labels[i] != "" {
			ds.labels[name] = true
			continue
		}
		for other := range r.Labels {
			if other != name {
				admit(ds.labels, other, maxLabelNames)
			}
		}
	}
	return key
}

// admit adds a name to a set that has room, and reports whether the set has it.
func admit(set map[string]bool, name string, limit int) bool {
	if set[name] {
		return true
	}
	if name == "" || len(set) >= limit {
		return false
	}
	set[name] = true
	return true
}

// Len returns the number of records.
func (ds *Dataset) Len() int {
	all, _ := ds.snapshot()
	return len(all)
}

// A Footprint is what a dataset's memory depends on.
type Footprint struct {
	// A series is one instance, upstream, model, fingerprint and value of the labels in By.
	// NameBytes is the length of those names.
	Records, Series, NameBytes int
}

// Footprint returns how much has been added.
func (ds *Dataset) Footprint() Footprint {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return Footprint{len(ds.samples), len(ds.series), ds.nameBytes}
}

// LabelNames returns, sorted, each label in By that a record had. If a record lacked one,
// it also returns some of those that it had instead.
func (ds *Dataset) LabelNames() []string {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return slices.Sorted(maps.Keys(ds.labels))
}

// snapshot returns what has been added so far. Nothing in it changes later.
func (ds *Dataset) snapshot() ([]*Sample, []series) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return ds.samples, ds.series
}

// longestRequest is how long after a window a request can still be load on one that began in it.
const longestRequest = time.Hour

// Bears reports whether a record can bear on the figures: it is in the window, or it may
// have run beside one that is. No other needs to be added.
func (o *Options) Bears(r *meter.Record) bool {
	if o.Since.IsZero() && o.Until.IsZero() {
		return true
	}
	end := r.Time.Add(time.Duration(micros(float32(r.DurationSeconds))) * time.Microsecond)
	return !r.Time.IsZero() && !end.Before(o.Since) && (o.Until.IsZero() || r.Time.Before(o.Until.Add(longestRequest)))
}
