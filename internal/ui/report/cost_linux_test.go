package report

import (
	"bufio"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

var (
	costRecords = flag.Int("records", 1_000_000, "how many records BenchmarkCost reads")
	costDir     = flag.String("records-dir", "", "where BenchmarkCost keeps its files for the next run")
)

// BenchmarkCost runs the real command on large files, and gives the figures of docs/report.md:
//
//	go test -run '^$' -bench Cost -benchtime 1x -count 3 ./internal/ui/report
func BenchmarkCost(b *testing.B) {
	dir, binary := cmp.Or(*costDir, b.TempDir()), filepath.Join(b.TempDir(), "tpsproxy")
	if out, err := exec.Command("go", "build", "-o", binary, "../../../cmd/tpsproxy").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	for _, c := range []struct {
		name  string
		load  traffic
		flags []string
	}{
		{"plain", traffic{tenants: 100}, nil},
		{"missed", traffic{tenants: 100, missed: true}, nil},
		{"wrapped", traffic{tenants: 100, wrapped: true}, nil},
		{"by-100-missed", traffic{tenants: 100, missed: true}, []string{"-by", "tenant"}},
		{"by-10000", traffic{tenants: 10_000}, []string{"-by", "tenant", "-format", "csv"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			path := filepath.Join(dir, fmt.Sprintf("%d-%d-%t-%t.jsonl", *costRecords, c.load.tenants, c.load.missed, c.load.wrapped))
			c.load.writeFile(b, path)
			var cpu time.Duration
			var peakKiB int64
			for b.Loop() {
				command := exec.Command(binary, append([]string{"report", path}, c.flags...)...)
				command.Stderr = os.Stderr
				if err := command.Run(); err != nil {
					b.Fatal(err)
				}
				cpu += command.ProcessState.UserTime() + command.ProcessState.SystemTime()
				peakKiB = max(peakKiB, int64(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)) //nolint:unconvert // 32 bits on some machines
			}
			b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
			b.ReportMetric(float64(peakKiB)*1024/1e6, "peak-MB")
		})
	}
}

// A traffic is seeded requests to one engine, with the fields that the proxy writes for llama.cpp.
type traffic struct {
	tenants int
	// missed makes each miss three targets and name a culprit, and wrapped puts it in Docker's log entry.
	missed, wrapped bool
}

func (t traffic) writeFile(b *testing.B, path string) {
	if _, err := os.Stat(path); err == nil {
		return
	}
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	out := bufio.NewWriter(file)
	t.write(out, *costRecords)
	if err := out.Flush(); err != nil {
		b.Fatal(err)
	}
}

func (t traffic) write(out io.Writer, n int) {
	random, end := rand.New(rand.NewPCG(1, 2)), epoch
	for i := range n {
		perSecond := 8 + 7*math.Sin(float64(i)/20_000)
		end = end.Add(time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)))
		line, _ := json.Marshal(t.record(random, end, perSecond))
		if t.wrapped {
			fmt.Fprintf(out, `{"log":%q,"stream":"stdout","time":%q}`+"\n", append(line, '\n'), end.Format(time.RFC3339Nano))
		} else {
			fmt.Fprintf(out, "%s\n", line)
		}
	}
}

func (t traffic) record(random *rand.Rand, end time.Time, perSecond float64) *meter.Record {
	rounded := func(v float64) *float64 {
		scale := math.Pow10(6 - int(math.Floor(math.Log10(v))))
		return new(math.Round(v*scale) / scale)
	}
	id := func() string { return fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64()) }
	tenant := func() map[string]string {
		return map[string]string{"tenant": fmt.Sprint("tenant-", random.IntN(t.tenants))}
	}
	input, output := 20+random.IntN(6000), 20+random.IntN(300)
	speed, ttft := 90-3*perSecond+10*random.Float64(), 0.05+random.Float64()/2
	duration := ttft + float64(output)/speed
	r := &meter.Record{
		V: meter.RecordVersion, Time: end.Add(-time.Duration(duration * float64(time.Second))).Truncate(time.Microsecond), ID: "chatcmpl-" + id(),
		Instance: "proxy-1", Upstream: "gpu", Model: "llama-3.1-8b", Endpoint: meter.EndpointChat, Labels: tenant(), SystemFingerprint: "b6500-a7a98e0f",
		Status: 200, Outcome: meter.OutcomeOK, Streamed: true, Events: &output, Choices: 1, FinishReason: "stop",
		InputTokens: &input, CachedTokens: new(random.IntN(input)), OutputTokens: &output,
		TokenSource: meter.TokensFromServer, InputTokenSource: meter.TokensFromServer,
		TTFTSeconds: rounded(ttft), TimeToAnswerSeconds: rounded(ttft), DurationSeconds: *rounded(duration), MaxGapSeconds: rounded(3 / speed),
		OutputTPS: rounded(speed), RateSource: meter.RateObserved, TPOTSeconds: rounded(1 / speed), DecodeTPS: rounded(speed * 1.01),
		EndToEndTPS: rounded(float64(output) / duration), TotalTPS: rounded(float64(input+output) / duration),
		PromptTPS: rounded(float64(input) / ttft), PromptRateSource: meter.PromptRateEngine, EngineOutputTPS: rounded(speed * 1.001),
		Concurrency: rounded(1 + perSecond*(2+random.Float64())), TargetTPS: 10, TargetTTFTSeconds: 2, SpeedVerdict: meter.Met, TTFTVerdict: meter.Met,
	}
	if t.missed {
		r.RequestID, r.FrozenSeconds, r.TargetTPS, r.TargetTTFTSeconds, r.TargetGapSeconds = id(), r.MaxGapSeconds, 200, 0.01, 0.01
		r.SpeedVerdict, r.TTFTVerdict, r.GapVerdict, r.SlowCause, r.WaitCause = meter.Missed, meter.Missed, meter.Missed, meter.CausePrefill, meter.CauseQueue
		r.SlowedBy = &meter.Culprit{
			ID: "chatcmpl-" + id(), RequestID: id(), Labels: tenant(), InputTokens: new(8000 + random.IntN(24_000)), InputTokenSource: meter.TokensFromServer,
		}
	}
	return r
}
