package demo

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestIncidentsTakeTurnsWithHealthyTimeBetween(t *testing.T) {
	type change struct {
		second int
		to     incident
	}
	var got []change
	for second, last := 0, noIncident; second < 270; second++ {
		if now := incidentAt(time.Duration(second) * time.Second); now != last {
			got, last = append(got, change{second, now}), now
		}
	}
	want := []change{
		{25, longPrompts}, {40, noIncident}, {100, throttled}, {115, noIncident},
		{175, crowd}, {190, noIncident}, {250, longPrompts}, {265, noIncident},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOnlyTheCrowdFillsTheSlots(t *testing.T) {
	for since := time.Duration(0); since < 3*period; since += time.Second {
		users := 0
		for user := range allUsers {
			if active(user, since) {
				users++
			}
		}
		if users < minRegularUsers || (users > slots) != (incidentAt(since) == crowd) {
			t.Errorf("%d users at %v, during %q", users, since, incidentAt(since))
		}
	}
}

func TestOnlyBatchSendsPromptsThatFreezeStreamsAndOnlyInItsIncident(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for since := time.Duration(0); since < 3*period; since += 10 * time.Second {
		for user := range allUsers {
			r, pause := next(user, since, random)
			freeze := float64(len(strings.Fields(string(r.Messages)))) / engineConfig().PrefillTPS
			batch, staged := r.Header.Get(tenantHeader) == "batch", incidentAt(since+pause)
			if batch != (user == batchUser) || batch && (freeze < 2*targetGap.Seconds() || staged != longPrompts) || !batch && freeze > 0.1 {
				t.Fatalf("user %d (%s) takes %.2f s at %v, during %q", user, r.Header.Get(tenantHeader), freeze, since+pause, staged)
			}
		}
	}
}

func TestTheEngineIsThrottledOnlyInItsIncident(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // the clock is simulated
		ctx, cancel := context.WithTimeout(t.Context(), 3*period)
		defer cancel()
		began, factor := time.Now(), 1.0
		var changes []time.Duration
		throttle(ctx, began, func(f float64) {
			if f != factor {
				changes, factor = append(changes, time.Since(began)), f
			}
		})
		if want := []time.Duration{100 * time.Second, 115 * time.Second}; !slices.Equal(changes, want) || factor != 1 {
			t.Errorf("the factor changed at %v and ended at %v, want %v and 1", changes, factor, want)
		}
	})
}
