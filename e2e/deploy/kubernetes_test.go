package deploy

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	monitoring "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

func kustomize(t *testing.T) string {
	t.Helper()
	return rig.Run(t, exec.Command(rig.Tool(t, "kustomize"), "build", inRepo("deploy/kubernetes/example")))
}

// decode uses the API server's strict decoder, which minds letter case too.
func decode(manifests string) (objects []runtime.Object, err error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(core.AddToScheme(scheme), apps.AddToScheme(scheme), monitoring.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	decoder := json.NewSerializerWithOptions(json.DefaultMetaFactory, scheme, scheme, json.SerializerOptions{Yaml: true, Strict: true})
	for manifest := range strings.SplitSeq(manifests, "\n---\n") {
		object, _, err := decoder.Decode([]byte(manifest), nil, nil)
		if err != nil {
			return nil, fmt.Errorf("decoding %.60q: %w", manifest, err)
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// example returns the example's object of one type.
func example[T runtime.Object](t *testing.T) (found T) {
	t.Helper()
	objects, err := decode(kustomize(t))
	if err != nil {
		t.Fatal(err)
	}
	for _, object := range objects {
		if found, ok := object.(T); ok {
			return found
		}
	}
	t.Fatalf("the example has no %T", found)
	return found
}

func sidecar(t *testing.T) (pod core.PodTemplateSpec, proxy core.Container, env map[string]string) {
	t.Helper()
	pod, env = example[*apps.Deployment](t).Spec.Template, map[string]string{}
	if len(pod.Spec.InitContainers) != 1 || len(pod.Spec.Containers) != 1 {
		t.Fatalf("the pod has %d init containers and %d containers, want one of each", len(pod.Spec.InitContainers), len(pod.Spec.Containers))
	}
	proxy = pod.Spec.InitContainers[0]
	for _, v := range proxy.Env {
		env[v.Name] = v.Value
	}
	return pod, proxy, env
}

func pointsTo[T comparable](p *T, want T) bool { return p != nil && *p == want }

func TestKubernetesDecodingIsStrict(t *testing.T) {
	manifests := kustomize(t)
	for right, wrong := range map[string]string{
		"readinessProbe:":     "readynessProbe:",
		"runAsNonRoot:":       "runasnonroot:",
		"containerPort: 8090": `containerPort: "8090"`,
		"relabelings:":        "relabellings:",
		"keep_firing_for:":    "keepFiringFor:",
	} {
		if _, err := decode(edit(t, manifests, right, wrong)); err == nil {
			t.Errorf("%q passes", wrong)
		}
	}
}

func TestSidecarIsRestricted(t *testing.T) {
	_, proxy, _ := sidecar(t)
	s := proxy.SecurityContext
	for want, ok := range map[string]bool{
		"runAsNonRoot: true":                  pointsTo(s.RunAsNonRoot, true),
		"allowPrivilegeEscalation: false":     pointsTo(s.AllowPrivilegeEscalation, false),
		"readOnlyRootFilesystem: true":        pointsTo(s.ReadOnlyRootFilesystem, true),
		"capabilities.drop: ALL":              s.Capabilities != nil && slices.Contains(s.Capabilities.Drop, "ALL"),
		"seccompProfile.type: RuntimeDefault": s.SeccompProfile != nil && s.SeccompProfile.Type == core.SeccompProfileTypeRuntimeDefault,
	} {
		if !ok {
			t.Errorf("the security context lacks %s: %v", want, s)
		}
	}
	if cpu, memory := proxy.Resources.Requests.Cpu(), proxy.Resources.Limits.Memory(); cpu.IsZero() || memory.IsZero() {
		t.Errorf("the CPU request is %s and the memory limit %s, want both set", cpu, memory)
	}
}

func TestSidecarStartsAndPassesItsProbes(t *testing.T) {
	_, proxy, env := sidecar(t)
	admin := checkSettings(t, rig.Binary(t), env)
	for name, probe := range map[string]*core.Probe{"startup": proxy.StartupProbe, "readiness": proxy.ReadinessProbe, "liveness": proxy.LivenessProbe} {
		if text, err := rig.Get(admin + probe.HTTPGet.Path); err != nil || text != "ok\n" {
			t.Errorf("with no engine, the %s probe of %s gives %q, %v; want ok", name, probe.HTTPGet.Path, text, err)
		}
		if port := probe.HTTPGet.Port; port.IntValue() != 8091 {
			t.Errorf("the %s probe is of port %s, want 8091", name, &port)
		}
	}
}

func TestPodOutlastsItsStreams(t *testing.T) {
	pod, proxy, env := sidecar(t)
	if !pointsTo(proxy.RestartPolicy, core.ContainerRestartPolicyAlways) {
		t.Error("the proxy is not a native sidecar: its restartPolicy is not Always")
	}
	engine := pod.Spec.Containers[0]
	_, engineDrain, _ := strings.Cut(strings.Join(engine.Args, " "), "--shutdown-timeout=")
	engineDrain, _, _ = strings.Cut(engineDrain, " ")
	needed := time.Duration(engine.Lifecycle.PreStop.Sleep.Seconds) * time.Second
	for _, text := range []string{engineDrain + "s", env["TPSPROXY_SHUTDOWN_DELAY"], env["TPSPROXY_DRAIN_TIMEOUT"]} {
		d, err := time.ParseDuration(text)
		if err != nil {
			t.Fatal(err)
		}
		needed += d
	}
	if grace := time.Duration(*pod.Spec.TerminationGracePeriodSeconds) * time.Second; grace <= needed {
		t.Errorf("the pod is killed after %s, and needs %s", grace, needed)
	}
}

func TestServiceAndPodMonitorFindTheSidecar(t *testing.T) {
	pod, proxy, _ := sidecar(t)
	if port := example[*core.Service](t).Spec.Ports[0].TargetPort; port.IntValue() != 8090 {
		t.Errorf("the Service sends clients to %s, want 8090", &port)
	}
	monitor := example[*monitoring.PodMonitor](t).Spec
	wanted := maps.Clone(pod.Labels)
	if maps.Copy(wanted, monitor.Selector.MatchLabels); !maps.Equal(wanted, pod.Labels) {
		t.Errorf("%v does not select %v", monitor.Selector.MatchLabels, pod.Labels)
	}
	if !slices.ContainsFunc(proxy.Ports, func(p core.ContainerPort) bool {
		return p.ContainerPort == 8091 && pointsTo(monitor.PodMetricsEndpoints[0].Port, p.Name)
	}) {
		var name string
		if port := monitor.PodMetricsEndpoints[0].Port; port != nil {
			name = *port
		}
		t.Errorf("the PodMonitor names the port %q, want the name of 8091 among %v", name, proxy.Ports)
	}
}

func TestPrometheusRuleHoldsTheRulesFile(t *testing.T) {
	var held []monitoring.Rule
	for _, group := range example[*monitoring.PrometheusRule](t).Spec.Groups {
		held = append(held, group.Rules...)
	}
	want := rules(t)
	if len(held) != len(want) {
		t.Fatalf("the PrometheusRule has %d rules, and the file %d", len(held), len(want))
	}
	for i, a := range held {
		got, b := rule{a.Record, a.Alert, a.Expr.String(), a.Labels, a.Annotations}, want[i]
		if got.Record != b.Record || got.Alert != b.Alert || got.Expr != b.Expr || !maps.Equal(got.Labels, b.Labels) || !maps.Equal(got.Annotations, b.Annotations) {
			t.Errorf("rule %d differs from the file's:\n got %+v\nwant %+v", i, got, b)
		}
	}
}
