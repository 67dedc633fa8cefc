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

	t.Run("a cache miss, which it leaves out", func(t *testing.T) {
		c := completionCall(strings.Join(rig.Passages(t, "code"), "\n"), counted+`"max_tokens":2`)
		_, miss := u.checkCall(t, c)
		_, hit := u.checkCall(t, c)
		if miss.PromptRateSource != meter.PromptRateTTFT || hit.PromptRateSource != meter.PromptRateTTFT || *miss.CachedTokens != 0 || *hit.CachedTokens == 0 {
			t.Errorf("the records are %s and %s", describe(miss), describe(hit))
		}
	})
}
