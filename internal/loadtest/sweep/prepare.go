package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

const (
	listTimeout = 10 * time.Second
	// probeTimeout leaves time for a model to load.
	probeTimeout = 3 * time.Minute
	// firstProbeWords is the words in the first probe.
	firstProbeWords = 8
)

// prepare finds the model, shows that the engine serves it, and learns how many
// words make a prompt of the asked size. If like is not nil, the sizes are those of its records.
func (r *run) prepare(ctx context.Context, like *analysis.Dataset) (err error) {
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = errInterrupted
		}
	}()
	if r.Model == "" {
		if err := r.findModel(ctx); err != nil {
			return err
		}
	}
	if like != nil {
		if err := r.takeTraffic(like); err != nil {
			return err
		}
	}
	fmt.Fprintf(r.Stderr, "Sweeping %s at %s: %s of warm-up and %s of measuring for each step.\n",
		format.Printable(r.Model), r.URL, r.Warmup, r.Duration)

	short, err := r.findFields(ctx)
	if err != nil || len(r.Prompts) > 0 {
		r.sent.Store(0)
		return r.explain(err)
	}
	if err = r.sizePrompts(ctx, short); err == nil && r.traffic != nil {
		err = r.preparePrefix(ctx)
	}
	return r.explain(err)
}

// findFields finds the fields that the server takes, since some refuse those that they do
// not know, and returns the tokens in the first probe.
func (r *run) findFields(ctx context.Context) (inputTokens int, err error) {
	var plainest error
	for _, r.newLimitName = range []bool{false, true} {
		for _, r.ignoreEOS = range []bool{true, false} {
			inputTokens, err = r.probe(ctx, 0, firstProbeWords)
			if refusal, ok := errors.AsType[*load.StatusError](err); !ok || refusal.Status != 400 && refusal.Status != 422 {
				return inputTokens, err
			}
		}
		if plainest == nil && !strings.Contains(err.Error(), "max_completion_tokens") {
			plainest = err
		}
	}
	return 0, cmp.Or(plainest, err)
}

// sizePrompts finds the words in a prompt, given the tokens in the first probe.
//
// Tokens are a fixed part, for the template, and so many for each word. The first
// guess is small, in case a word is many tokens and the context short. Short
// prompts vary most and cost least, so several are averaged.
func (r *run) sizePrompts(ctx context.Context, short int) error {
	rounds := 1
	if r.InputTokens <= 2048 {
		rounds = 4
	}
	words, longest := 8.0*firstProbeWords, 0
	for round := range rounds + 1 {
		r.words = max(int(math.Round(words)), 0)
		tokens, err := r.probe(ctx, 0, r.words)
		if err != nil {
			return err
		}
		perWord := 1.0
		if tokens > short && r.words > firstProbeWords {
			perWord = float64(tokens-short) / float64(r.words-firstProbeWords)
		} else if tokens == short && r.words != firstProbeWords { // it does not count what it is sent
			tokens = r.words
		}
		if r.words >= longest {
			longest, r.tokensPerWord = r.words, perWord
		}
		words += (float64(r.words) + float64(r.InputTokens-tokens)/perWord - words) / float64(max(round, 1))
	}
	r.words = max(int(math.Round(words)), 0)
	return nil
}

// preparePrefix learns what a system prompt adds to the template, and has the engine
// read the longest one, so that every step finds it in the cache.
func (r *run) preparePrefix(ctx context.Context) error {
	longest := slices.MaxFunc(r.traffic.Sizes, func(a, b analysis.Size) int { return cmp.Compare(a.Cached, b.Cached) })
	words := r.wordsIn(float64(longest.Cached))
	if words == 0 {
		return nil
	}
	without, err := r.probe(ctx, 0, 0)
	if err != nil {
		return err
	}
	with, err := r.probe(ctx, 1, 0)
	if err != nil {
		return fmt.Errorf("a system prompt, which stands for the records' cached tokens: %w", err)
	}
	r.systemTokens = float64(with-without) - r.tokensPerWord
	if _, err := r.probe(ctx, words, 0); err != nil && ctx.Err() == nil {
		fmt.Fprintf(r.Stderr, "Warning: the engine did not take the longest cached part, of %s: %s\n",
			format.Counted(int(longest.Cached), "token"), format.Printable(err.Error()))
	}
	return ctx.Err()
}

func (r *run) findModel(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	names, err := r.driver.Models(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("asking for the model, since -model is not given: %w", r.explain(err))
	case len(names) == 0:
		return fmt.Errorf("%s/v1/models lists no model: name one with -model", r.URL)
	case len(names) > 1:
		fmt.Fprintf(r.Stderr, "The server has %s; choose with -model.\n", format.Printable(strings.Join(names, ", ")))
	}
	r.Model = names[0]
	return nil
}

// probe sends one short request, and returns the size of its prompt.
func (r *run) probe(ctx context.Context, sharedWords, words int) (inputTokens int, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := r.driver.Send(ctx, r.request(sharedWords, words, min(r.OutputTokens, 8))); err != nil {
		return 0, err
	}
	r.Meter.Wait()
	switch record := r.probed.Load(); {
	case record.Outcome == meter.OutcomeUpstreamError:
		return 0, errors.New("the stream held an error in place of tokens: see the engine's log")
	case !record.Streamed, record.InputTokens == nil:
		return 0, errors.New("the reply is not a stream of OpenAI chat events: check -upstream")
	default:
		return *record.InputTokens, nil
	}
}

// explain adds to an error what its usual cause is.
func (r *run) explain(err error) error {
	refusal, ok := errors.AsType[*load.StatusError](err)
	switch {
	case err == nil:
		return nil
	case !ok:
		return fmt.Errorf("trying %s: %w", r.URL, err)
	case refusal.Status == http.StatusUnauthorized, refusal.Status == http.StatusForbidden:
		return fmt.Errorf("%s answered %w; put its API key in TPSPROXY_API_KEY", r.URL, err)
	case refusal.Status == http.StatusNotFound && r.Model != "":
		return fmt.Errorf("%s answered %w; check -upstream, and that it serves the model %q", r.URL, err, r.Model)
	case refusal.Status == http.StatusNotFound:
		return fmt.Errorf("%s answered %w; check -upstream", r.URL, err)
	}
	return fmt.Errorf("%s answered %w", r.URL, err)
}
