package analysis

import (
	"container/heap"
	"strings"

	"github.com/tpsproxy/tpsproxy/meter"
)

// IDs name a request that missed, and the request whose prompt slowed it. Any may be empty.
type IDs struct{ ID, RequestID, CulpritID, CulpritRequestID string }

const (
	// maxKeptIDs is how many misses a [Dataset] keeps the ids of.
	maxKeptIDs = 8192
	// maxIDBytes is the length at which an id is cut.
	maxIDBytes = 200
)

// worstIDs keeps the ids of the worst misses of each model and cause. It keeps many more
// than are shown, since a warm-up or the steps of a load test will leave some out. The zero
// value is empty.
type worstIDs struct {
	lists map[listKey]*missHeap
	// kept is the length of all lists together. Whenever that reaches maxKeptIDs, the
	// length allowed to each is halved once more.
	kept, halvings int
	offered        int
	// bySample indexes the lists. It is nil if they have changed since.
	bySample map[*Sample]IDs
}

type listKey struct {
	model subject
	kind  missKind
	cause meter.Cause
}

type keptMiss struct {
	rankedSample
	order int // of being offered
	IDs
}

// A missHeap has the least severe miss first, and of equal ones the latest.
type missHeap []*keptMiss

func (h missHeap) Len() int      { return len(h) }
func (h missHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h missHeap) Less(i, j int) bool {
	return h[i].severity < h[j].severity || h[i].severity == h[j].severity && h[i].order > h[j].order
}
func (h *missHeap) Push(miss any) { *h = append(*h, miss.(*keptMiss)) }

func (h *missHeap) Pop() any {
	last := (*h)[len(*h)-1]
	(*h)[len(*h)-1], *h = nil, (*h)[:len(*h)-1]
	return last
}

func (w *worstIDs) listLimit() int { return max(maxKeptIDs>>w.halvings, worstShown) }

// offer keeps a record's ids if its sample is among the worst so far.
func (w *worstIDs) offer(model subject, s *Sample, t Targets, r *meter.Record) {
	w.offered++
	for _, kind := range []missKind{slowMiss, waitMiss} {
		cause := kind.cause(s, t)
		if cause == "" {
			continue
		}
		w.makeRoom()
		key, ranked := listKey{model, kind, cause}, rankedSample{s, kind.severity(s, t)}
		switch list := w.lists[key]; {
		case w.kept < maxKeptIDs && (list == nil || list.Len() < w.listLimit()):
			w.push(key, &keptMiss{ranked, w.offered, idsIn(r)})
		case list != nil && ranked.severity > (*list)[0].severity:
			*(*list)[0], w.bySample = keptMiss{ranked, w.offered, idsIn(r)}, nil
			heap.Fix(list, 0)
		}
	}
}

func (w *worstIDs) push(key listKey, miss *keptMiss) {
	if w.lists == nil {
		w.lists = map[listKey]*missHeap{}
	}
	if w.lists[key] == nil {
		w.lists[key] = new(missHeap)
	}
	heap.Push(w.lists[key], miss)
	w.kept, w.bySample = w.kept+1, nil
}

// makeRoom shortens the longest lists, but none to less than is shown.
func (w *worstIDs) makeRoom() {
	for w.kept == maxKeptIDs && w.listLimit() > worstShown {
		w.halvings++
		for _, list := range w.lists {
			for ; list.Len() > w.listLimit(); w.kept-- {
				heap.Pop(list)
			}
		}
	}
}

func (w *worstIDs) idsOf(s *Sample) IDs {
	if w.bySample == nil {
		w.bySample = make(map[*Sample]IDs, w.kept)
		for _, list := range w.lists {
			for _, miss := range *list {
				w.bySample[miss.sample] = miss.IDs
			}
		}
	}
	return w.bySample[s]
}

func idsIn(r *meter.Record) IDs {
	ids := IDs{ID: cutID(r.ID), RequestID: cutID(r.RequestID)}
	if r.SlowedBy != nil {
		ids.CulpritID, ids.CulpritRequestID = cutID(r.SlowedBy.ID), cutID(r.SlowedBy.RequestID)
	}
	return ids
}

func cutID(id string) string {
	if len(id) <= maxIDBytes {
		return id
	}
	return strings.ToValidUTF8(id[:maxIDBytes], "") + "…"
}
