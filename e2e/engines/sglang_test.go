package engines

import (
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/meter"
)

func TestSGLang(t *testing.T) {
	u := newPythonUser(t, rig.StartSGLang(t))
	u.extraPrompts = 1 // it reads the prompt once by itself, to fill its cache
	u.tryAnyModel(t)
	u.tryAskingForUsage(t)
	u.tryCalls(t)
	u.tryScoringByGenerator(t, "/v1/score")

	t.Run("a cache miss, which it leaves out", func(t *testing.T) {
		c := completionCall(strings.Join(rig.Passages(t, "code"), "\n"), counted+`"max_tokens":2`)
		_, miss := u.checkCall(t, c)
		_, hit := u.checkCall(t, c)
		checkField(t, miss, "the miss's prompt_rate_source", miss.PromptRateSource, meter.PromptRateTTFT)
		checkField(t, hit, "the hit's prompt_rate_source", hit.PromptRateSource, meter.PromptRateTTFT)
		if miss.CachedTokens == nil || *miss.CachedTokens != 0 {
			t.Errorf("want cached_tokens of 0 for the miss; the record is %s", describe(miss))
		}
		if hit.CachedTokens == nil || *hit.CachedTokens == 0 {
			t.Errorf("want some cached_tokens for the hit; the record is %s", describe(hit))
		}
	})

	u.tryGenerate(t)
	u.tryGenerateFailures(t)
}
