package analysis

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func slowRecord(model, id string, speed float64) *meter.Record {
	return &meter.Record{Model: model, ID: id, OutputTPS: &speed, SlowCause: meter.CausePrefill, SlowedBy: &meter.Culprit{Labels: map[string]string{"tenant": id}}}
}

func TestIDsAndLabelsAreBoundedAndTheWorstKeepTheirs(t *testing.T) {
	const requests = 3 * maxKeptIDs
	var ds Dataset
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(requests) {
		ds.Add(slowRecord("busy", fmt.Sprint(i), 1+float64(i)/requests))
	}
	ds.Add(slowRecord("quiet", "x"+strings.Repeat("é", maxIDBytes), 9))
	groups, err := ds.Analyze(Options{})
	if err != nil {
		t.Fatal(err)
	}
	busy := groups[0].Causes.SlowFindings[0]
	for i, miss := range busy.Worst {
		if miss.ID != fmt.Sprint(i) {
			t.Errorf("the request at place %d is %q", i, miss.ID)
		}
	}
	if got, want := groups[1].Causes.SlowFindings[0].Worst[0].ID, "x"+strings.Repeat("é", maxIDBytes/2-1)+"…"; got != want {
		t.Errorf("the quiet model's worst is %q, want %q", got, want)
	}
	if kept := len(ds.worst.bySample); kept > maxKeptIDs || len(busy.Worst) != worstShown {
		t.Errorf("%d ids are kept, and %d shown", kept, len(busy.Worst))
	}
	if first := busy.Culprits[0]; len(busy.Culprits) != maxLabelSets+1 || first.Labels != "" || first.Slowed != requests-maxLabelSets {
		t.Errorf("%d sets of labels, the first %+v", len(busy.Culprits), first)
	}
}

func TestIDsAreBoundedWithAnyNumberOfModels(t *testing.T) {
	var ds Dataset
	for i := range 2 * maxKeptIDs {
		ds.Add(slowRecord(fmt.Sprint(i), "id", 5))
	}
	if kept, lists := ds.worst.kept, len(ds.worst.lists); kept != maxKeptIDs || lists != maxKeptIDs {
		t.Errorf("%d ids in %d lists, want %d in as many", kept, lists, maxKeptIDs)
	}
}
