package regress

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestItFindsTheWeightsBehindNoisyValues(t *testing.T) {
	random, truth := rand.New(rand.NewPCG(1, 2)), []float64{3, -1, 0.25}
	m := New([]Prior{{0, 5}, {0, 5}, {1, 1}})
	for range 100_000 {
		features := []float64{1, 10 * random.Float64(), 1000 * random.Float64()}
		m.Observe(features, Dot(truth, features)+random.NormFloat64()/10, 0.1)
	}
	features := []float64{1, 5, 500}
	if got, deviation := m.Predict(features); math.Abs(got-Dot(truth, features)) > 0.5 || !(deviation > 0 && deviation < 20) {
		t.Errorf("predicted %v ± %v, want %v", got, deviation, Dot(truth, features))
	}
}

func TestItStaysUnsureOfAFeatureThatItHasNotSeen(t *testing.T) {
	m := New([]Prior{{1, 2}, {1, 2}})
	m.Observe([]float64{100, 0}, 300, 1)
	if got, deviation := m.Predict([]float64{1, 0}); math.Abs(got-3) > 0.01 || deviation > 0.1 {
		t.Errorf("the seen feature gives %v ± %v, want 3", got, deviation)
	}
	if got, deviation := m.Predict([]float64{0, 1}); got != 1 || math.Abs(deviation-2) > 1e-9 {
		t.Errorf("the unseen feature gives %v ± %v, want its prior", got, deviation)
	}
}
