// Package regress fits a linear model to observations as they come, in constant
// memory, by recursive least squares.
//
// It starts from a prior, so it has an answer before any observation, and it
// knows how far each answer can be trusted.
package regress

import "math"

const (
	// drift is the share of the prior's uncertainty that returns with each
	// observation, so that the last ten or so count most.
	drift = 0.0005
	// An observation over outlierSigmas from its prediction is either a freak or
	// the first sign of a change. It gets less weight, and those after it more.
	outlierSigmas     = 3
	driftAfterOutlier = 0.02
)

// A Prior is what is believed of one weight before any observation.
type Prior struct{ Mean, Deviation float64 }

// A Model predicts a value as a weighted sum of features. It is not safe for
// concurrent use.
type Model struct {
	priors  []Prior
	weights []float64
	// covariance is that of the weights, row by row.
	covariance []float64
	// gain is the covariance times the features last given.
	gain []float64
}

// New returns a model with a weight for each prior. It keeps the slice.
func New(priors []Prior) *Model {
	n := len(priors)
	m := &Model{priors: priors, weights: make([]float64, n), covariance: make([]float64, n*n), gain: make([]float64, n)}
	for i, p := range priors {
		m.weights[i], m.covariance[i*n+i] = p.Mean, p.Deviation*p.Deviation
	}
	return m
}

// Weights returns the current weights, which the next Observe changes.
func (m *Model) Weights() []float64 { return m.weights }

// Predict returns the value for the features, and the standard deviation that
// the weights' uncertainty gives it.
func (m *Model) Predict(features []float64) (value, deviation float64) {
	n := len(m.weights)
	for i := range m.gain {
		m.gain[i] = Dot(m.covariance[i*n:(i+1)*n], features)
	}
	return Dot(m.weights, features), math.Sqrt(max(Dot(m.gain, features), 0))
}

// Observe learns from one value. noise, which must be positive, is the standard
// deviation by which such values differ from the best possible prediction.
func (m *Model) Observe(features []float64, value, noise float64) {
	predicted, deviation := m.Predict(features)
	residual, forget := value-predicted, drift
	if excess := math.Abs(residual) / math.Hypot(deviation, noise) / outlierSigmas; excess > 1 {
		noise, forget = noise*excess, driftAfterOutlier
	}
	variance, n := deviation*deviation+noise*noise, len(m.weights)
	for i, p := range m.priors {
		step := m.gain[i] / variance
		m.weights[i] += step * residual
		row := m.covariance[i*n : (i+1)*n]
		for j, gain := range m.gain {
			row[j] = (row[j] - step*gain) * (1 - forget)
		}
		row[i] += forget * p.Deviation * p.Deviation
	}
}

// Dot returns the sum of the products of two vectors of one length.
func Dot(a, b []float64) (sum float64) {
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}
