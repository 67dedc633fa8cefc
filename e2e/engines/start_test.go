package engines

import (
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

var (
	// running limits the memory that the engines take, whatever the number of cores.
	running = make(chan struct{}, 2)
	// processor is shared by engines that are starting, and held alone by one under test.
	processor sync.RWMutex
)

// startInPairs lets two vLLM servers start at once, since a start takes about a minute
// of one core. The rest of the test runs alone, because it measures speeds.
func startInPairs(t *testing.T, start func() *rig.Engine) *rig.Engine {
	t.Helper()
	t.Parallel()
	running <- struct{}{}
	t.Cleanup(func() { <-running })
	engine := func() *rig.Engine {
		processor.RLock()
		defer processor.RUnlock()
		began := time.Now()
		defer func() { t.Logf("the start took %.0f s", time.Since(began).Seconds()) }()
		return start()
	}()
	processor.Lock()
	t.Cleanup(processor.Unlock)
	return engine
}

func startVLLM(t *testing.T, flags ...string) *rig.Engine {
	t.Helper()
	return startInPairs(t, func() *rig.Engine { return rig.StartVLLM(t, flags...) })
}

func startVLLMWithModel(t *testing.T, model string) *rig.Engine {
	t.Helper()
	return startInPairs(t, func() *rig.Engine { return rig.StartVLLMWithModel(t, model) })
}
