# Recording rules and alerts for Prometheus 2.42 or later, scraping every 30 s or
# more often. The Kubernetes PrometheusRule is generated from this file: after a
# change, run "go run ./dashboard" in e2e.
#
# "instance:" series are of one proxy. "fleet:" series are of all the proxies of
# a job that give their upstream the same name.
groups:
  # Buckets are summed before a quantile is taken, since quantiles do not add up.
  # ">= 0" drops the NaN of a window without requests.
  - name: tpsproxy.figures
    rules:
      - record: fleet:tpsproxy_output_tokens_per_second_bucket:rate5m
        expr: sum by (job, upstream, model, le) (rate(tpsproxy_output_tokens_per_second_bucket[5m]))
      - record: fleet:tpsproxy_output_tokens_per_second:quantile5m
        expr: histogram_quantile(0.05, fleet:tpsproxy_output_tokens_per_second_bucket:rate5m) >= 0
        labels: {quantile: "0.05"}
      - record: fleet:tpsproxy_output_tokens_per_second:quantile5m
        expr: histogram_quantile(0.5, fleet:tpsproxy_output_tokens_per_second_bucket:rate5m) >= 0
        labels: {quantile: "0.5"}
      - record: fleet:tpsproxy_output_tokens_per_second:quantile5m
        expr: histogram_quantile(0.95, fleet:tpsproxy_output_tokens_per_second_bucket:rate5m) >= 0
        labels: {quantile: "0.95"}

      - record: fleet:tpsproxy_time_to_first_token_seconds_bucket:rate5m
        expr: sum by (job, upstream, model, le) (rate(tpsproxy_time_to_first_token_seconds_bucket[5m]))
      - record: fleet:tpsproxy_time_to_first_token_seconds:quantile5m
        expr: histogram_quantile(0.5, fleet:tpsproxy_time_to_first_token_seconds_bucket:rate5m) >= 0
        labels: {quantile: "0.5"}
      - record: fleet:tpsproxy_time_to_first_token_seconds:quantile5m
        expr: histogram_quantile(0.95, fleet:tpsproxy_time_to_first_token_seconds_bucket:rate5m) >= 0
        labels: {quantile: "0.95"}
      - record: fleet:tpsproxy_time_to_first_token_seconds:quantile5m
        expr: histogram_quantile(0.99, fleet:tpsproxy_time_to_first_token_seconds_bucket:rate5m) >= 0
        labels: {quantile: "0.99"}

      - record: fleet:tpsproxy_time_per_output_token_seconds_bucket:rate5m
        expr: sum by (job, upstream, model, le) (rate(tpsproxy_time_per_output_token_seconds_bucket[5m]))
      - record: fleet:tpsproxy_time_per_output_token_seconds:quantile5m
        expr: histogram_quantile(0.5, fleet:tpsproxy_time_per_output_token_seconds_bucket:rate5m) >= 0
        labels: {quantile: "0.5"}
      - record: fleet:tpsproxy_time_per_output_token_seconds:quantile5m
        expr: histogram_quantile(0.95, fleet:tpsproxy_time_per_output_token_seconds_bucket:rate5m) >= 0
        labels: {quantile: "0.95"}
      - record: fleet:tpsproxy_time_per_output_token_seconds:quantile5m
        expr: histogram_quantile(0.99, fleet:tpsproxy_time_per_output_token_seconds_bucket:rate5m) >= 0
        labels: {quantile: "0.99"}

      - record: instance:tpsproxy_output_tokens:rate5m
        expr: sum by (job, instance, upstream, model) (rate(tpsproxy_output_tokens_total[5m]))
      - record: fleet:tpsproxy_output_tokens:rate5m
        expr: sum without (instance) (instance:tpsproxy_output_tokens:rate5m)
      - record: fleet:tpsproxy_goodput_tokens:rate5m
        expr: sum by (job, upstream, model) (rate(tpsproxy_goodput_tokens_total[5m]))
      - record: fleet:tpsproxy_requests:rate5m
        expr: sum by (job, upstream, model) (rate(tpsproxy_requests_total{endpoint!="other"}[5m]))

      - alert: TpsproxyNearCapacity
        expr: |
          sum by (job, instance, upstream) (instance:tpsproxy_output_tokens:rate5m)
          / max by (job, instance, upstream) (tpsproxy_capacity_tokens_per_second) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Aggregate TPS is near the engine's capacity.
          description: '{{ $labels.upstream }} behind {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its capacity.'
          runbook_url: docs/runbook.md#tpsproxynearcapacity

  # P5 is under its target exactly when over 5% of requests miss it, so these
  # rules count misses and no bucket bound comes into the verdict.
  - name: tpsproxy.objectives
    rules:
      - record: instance:tpsproxy_slo_requests:increase
        expr: sum by (job, instance, upstream, model, objective, result) (increase(tpsproxy_slo_requests_total[2m]))
        labels: {window: 2m}
      - record: instance:tpsproxy_slo_requests:increase
        expr: sum by (job, instance, upstream, model, objective, result) (increase(tpsproxy_slo_requests_total[5m]))
        labels: {window: 5m}
      - record: instance:tpsproxy_slo_requests:increase
        expr: sum by (job, instance, upstream, model, objective, result) (increase(tpsproxy_slo_requests_total[10m]))
        labels: {window: 10m}
      - record: instance:tpsproxy_slo_requests:increase
        expr: sum by (job, instance, upstream, model, objective, result) (increase(tpsproxy_slo_requests_total[30m]))
        labels: {window: 30m}
      - record: instance:tpsproxy_slo_requests:increase
        expr: sum by (job, instance, upstream, model, objective, result) (increase(tpsproxy_slo_requests_total[1h]))
        labels: {window: 1h}
      - record: instance:tpsproxy_slo_requests:increase
        expr: sum by (job, instance, upstream, model, objective, result) (increase(tpsproxy_slo_requests_total[6h]))
        labels: {window: 6h}
      - record: instance:tpsproxy_slo_judged:increase
        expr: sum without (result) (instance:tpsproxy_slo_requests:increase)
      - record: instance:tpsproxy_slo_misses:increase
        expr: sum without (result) (instance:tpsproxy_slo_requests:increase{result="missed"})
      - record: fleet:tpsproxy_slo_judged:increase
        expr: sum without (instance) (instance:tpsproxy_slo_judged:increase)
      - record: fleet:tpsproxy_slo_misses:increase
        expr: sum without (instance) (instance:tpsproxy_slo_misses:increase)

      # significant_ratio is the share of misses, where there are at least 5 and
      # they are two standard deviations over 5% (0.0475 is 0.05 x 0.95).
      # severe_ratio needs 10 misses and five standard deviations, which chance
      # all but never gives, so no long window has to confirm it.
      # burst_ratio is the share of a window's misses that came in its worst 2
      # minutes. It keeps one burst, as from a restart, from firing an alert.
      # breach_ratio is what the alerts judge; the runbook has it as a table. Its
      # offset makes a burst of up to a minute end before the alerts' "for" does.
      - record: instance:tpsproxy_slo_misses:significant_ratio
        expr: |
          (
            instance:tpsproxy_slo_misses:increase >= 5
            > 0.05 * instance:tpsproxy_slo_judged:increase + 2 * sqrt(0.0475 * instance:tpsproxy_slo_judged:increase)
          ) / instance:tpsproxy_slo_judged:increase
      - record: instance:tpsproxy_slo_misses:severe_ratio
        expr: |
          (
            instance:tpsproxy_slo_misses:increase{window=~"2m|10m"} >= 10
            > 0.05 * instance:tpsproxy_slo_judged:increase + 5 * sqrt(0.0475 * instance:tpsproxy_slo_judged:increase)
          ) / instance:tpsproxy_slo_judged:increase
      - record: instance:tpsproxy_slo_misses:burst_ratio
        expr: |
          max_over_time(instance:tpsproxy_slo_misses:increase{window="2m"}[10m])
          / ignoring (window) group_right () (instance:tpsproxy_slo_misses:increase{window="10m"} > 0)
          or
          max_over_time(instance:tpsproxy_slo_misses:increase{window="2m"}[30m])
          / ignoring (window) group_right () (instance:tpsproxy_slo_misses:increase{window="30m"} > 0)
      - record: instance:tpsproxy_slo_misses:breach_ratio
        expr: |
          sum without (window) (
            instance:tpsproxy_slo_misses:significant_ratio{window="5m"}
            and ignoring (window) (instance:tpsproxy_slo_misses:significant_ratio{window="1h"} or instance:tpsproxy_slo_misses:severe_ratio{window="10m"})
            and ignoring (window) instance:tpsproxy_slo_misses:burst_ratio{window="10m"} < 0.5
          )
          or
          sum without (window) (
            instance:tpsproxy_slo_misses:severe_ratio{window="2m"}
            and instance:tpsproxy_slo_misses:severe_ratio offset 1m
          )
          or
          sum without (window) (
            instance:tpsproxy_slo_misses:significant_ratio{window="30m"}
            and ignoring (window) instance:tpsproxy_slo_misses:significant_ratio{window="6h"}
            and instance:tpsproxy_slo_judged:increase < 120
            and instance:tpsproxy_slo_misses:burst_ratio < 0.75
          )
      - record: fleet:tpsproxy_slo_misses:significant_ratio
        expr: |
          (
            fleet:tpsproxy_slo_misses:increase >= 5
            > 0.05 * fleet:tpsproxy_slo_judged:increase + 2 * sqrt(0.0475 * fleet:tpsproxy_slo_judged:increase)
          ) / fleet:tpsproxy_slo_judged:increase
      - record: fleet:tpsproxy_slo_misses:severe_ratio
        expr: |
          (
            fleet:tpsproxy_slo_misses:increase{window=~"2m|10m"} >= 10
            > 0.05 * fleet:tpsproxy_slo_judged:increase + 5 * sqrt(0.0475 * fleet:tpsproxy_slo_judged:increase)
          ) / fleet:tpsproxy_slo_judged:increase
      - record: fleet:tpsproxy_slo_misses:burst_ratio
        expr: |
          max_over_time(fleet:tpsproxy_slo_misses:increase{window="2m"}[10m])
          / ignoring (window) group_right () (fleet:tpsproxy_slo_misses:increase{window="10m"} > 0)
          or
          max_over_time(fleet:tpsproxy_slo_misses:increase{window="2m"}[30m])
          / ignoring (window) group_right () (fleet:tpsproxy_slo_misses:increase{window="30m"} > 0)
      - record: fleet:tpsproxy_slo_misses:breach_ratio
        expr: |
          sum without (window) (
            fleet:tpsproxy_slo_misses:significant_ratio{window="5m"}
            and ignoring (window) (fleet:tpsproxy_slo_misses:significant_ratio{window="1h"} or fleet:tpsproxy_slo_misses:severe_ratio{window="10m"})
            and ignoring (window) fleet:tpsproxy_slo_misses:burst_ratio{window="10m"} < 0.5
          )
          or
          sum without (window) (
            fleet:tpsproxy_slo_misses:severe_ratio{window="2m"}
            and fleet:tpsproxy_slo_misses:severe_ratio offset 1m
          )
          or
          sum without (window) (
            fleet:tpsproxy_slo_misses:significant_ratio{window="30m"}
            and ignoring (window) fleet:tpsproxy_slo_misses:significant_ratio{window="6h"}
            and fleet:tpsproxy_slo_judged:increase < 120
            and fleet:tpsproxy_slo_misses:burst_ratio < 0.75
          )

      # These are for the alerts' text only: they fire without them. The causes
      # are of the last 5 minutes, or of the last 30 if those have too few misses.
      - record: instance:tpsproxy_slo_misses_by_cause:increase
        expr: sum by (job, instance, upstream, model, objective, cause) (increase(tpsproxy_slo_misses_total[5m]))
        labels: {window: 5m}
      - record: instance:tpsproxy_slo_misses_by_cause:increase
        expr: sum by (job, instance, upstream, model, objective, cause) (increase(tpsproxy_slo_misses_total[30m]))
        labels: {window: 30m}
      - record: fleet:tpsproxy_slo_misses_by_cause:increase
        expr: sum without (instance) (instance:tpsproxy_slo_misses_by_cause:increase)
      - record: instance:tpsproxy_slo_misses_by_cause:ratio
        expr: |
          (
            instance:tpsproxy_slo_misses_by_cause:increase{window="5m"}
            and ignoring (cause) instance:tpsproxy_slo_misses:significant_ratio
            or ignoring (window, cause) instance:tpsproxy_slo_misses_by_cause:increase{window="30m"}
          ) / ignoring (cause) group_left () (sum without (cause) (instance:tpsproxy_slo_misses_by_cause:increase) > 0)
      - record: fleet:tpsproxy_slo_misses_by_cause:ratio
        expr: |
          (
            fleet:tpsproxy_slo_misses_by_cause:increase{window="5m"}
            and ignoring (cause) fleet:tpsproxy_slo_misses:significant_ratio
            or ignoring (window, cause) fleet:tpsproxy_slo_misses_by_cause:increase{window="30m"}
          ) / ignoring (cause) group_left () (sum without (cause) (fleet:tpsproxy_slo_misses_by_cause:increase) > 0)
      - record: instance:tpsproxy_output_tokens_per_second:recent_p5
        expr: |
          histogram_quantile(0.05, sum by (job, instance, upstream, model, le) (rate(tpsproxy_output_tokens_per_second_bucket[5m]))) >= 0
          or
          histogram_quantile(0.05, sum by (job, instance, upstream, model, le) (rate(tpsproxy_output_tokens_per_second_bucket[30m]))) >= 0
      - record: fleet:tpsproxy_output_tokens_per_second:recent_p5
        expr: |
          histogram_quantile(0.05, sum by (job, upstream, model, le) (rate(tpsproxy_output_tokens_per_second_bucket[5m]))) >= 0
          or
          histogram_quantile(0.05, sum by (job, upstream, model, le) (rate(tpsproxy_output_tokens_per_second_bucket[30m]))) >= 0

      # All six alerts of this group share the description of the first.
      - alert: TpsproxyP5SpeedLow
        expr: instance:tpsproxy_slo_misses:breach_ratio{objective="output_tps"}
        for: 2m
        keep_firing_for: 5m
        labels: {severity: critical, scope: instance}
        annotations:
          summary: P5 output speed is under its target.
          description: &misses |-
            {{- $level := "fleet" }}{{ $where := print "all proxies of " $labels.upstream }}
            {{- $proxies := printf "job=%q,upstream=%q" $labels.job $labels.upstream }}
            {{- with $labels.instance }}{{ $level = "instance" }}{{ $where = . }}{{ $proxies = printf "%s,instance=%q" $proxies . }}{{ end }}
            {{- $this := printf "%s,model=%q" $proxies $labels.model }}

            {{- $value | humanizePercentage }}
            {{- if eq $labels.objective "output_tps" }} of requests for {{ $labels.model }} on {{ $where }} are under the target
              {{- with printf "max(tpsproxy_target_output_tokens_per_second{%s})" $this | query }} of {{ . | first | value }} tokens/s{{ end }}.
              {{- with printf "%s:tpsproxy_output_tokens_per_second:recent_p5{%s}" $level $this | query }} P5 is {{ . | first | value | printf "%.1f" }} tokens/s.{{ end }}
            {{- else if eq $labels.objective "ttft" }} of streams for {{ $labels.model }} on {{ $where }} start later than the target.
            {{- else }} of streams for {{ $labels.model }} on {{ $where }} go silent for longer than the target
              {{- with printf "max(tpsproxy_target_gap_seconds{%s})" $this | query }} of {{ . | first | value }} s{{ end }}.
            {{- end }}

            {{- $causes := printf "%s:tpsproxy_slo_misses_by_cause:ratio{%s,objective=%q" $level $this $labels.objective }}
            {{- range printf "topk(1, %s,cause!='unknown'} > 0)" $causes | query }}
              {{- if gt .Value 0.5 }} The leading cause is{{ else }} No known cause explains most of them. The commonest is{{ end }}
              {{- print " " .Labels.cause }} ({{ .Value | humanizePercentage }} of the misses).
              {{- if eq .Labels.cause "prefill" }}
                {{- /* The tenant's labels are those that a series of the upstream itself lacks. */}}
                {{- $shared := "upstream" }}
                {{- range printf "topk(1, tpsproxy_no_progress_seconds{%s})" $proxies | query }}
                  {{- range $name, $_ := .Labels }}{{ $shared = print $shared "," $name }}{{ end }}
                {{- end }}
                {{- $lost := printf "increase(tpsproxy_prefill_interference_seconds_total{%s}[%s])" $proxies .Labels.window }}
                {{- range printf "topk(1, sum without (job,instance,%s) (%s) > 0) / scalar(sum(%s))" $shared $lost $lost | query }}
                  {{- if .Labels }} Prompts from{{ range $name, $text := .Labels }} {{ $name }}={{ printf "%q" $text }}{{ end }}
                    {{- print " caused " (humanizePercentage .Value) }} of the time lost to prefill.
                  {{- end }}
                {{- end }}
              {{- end }}
            {{- else }}
              {{- if print $causes "}" | query }} The cause is not known.{{ end }}
            {{- end }}
          runbook_url: docs/runbook.md#tpsproxyp5speedlow

      # A fleet of one would only repeat the alert above.
      - alert: TpsproxyP5SpeedLow
        expr: |
          fleet:tpsproxy_slo_misses:breach_ratio{objective="output_tps"}
          and count without (instance, window) (instance:tpsproxy_slo_judged:increase{window="30m"} > 0) > 1
        for: 2m
        keep_firing_for: 5m
        labels: {severity: critical, scope: fleet}
        annotations:
          summary: P5 output speed is under its target.
          description: *misses
          runbook_url: docs/runbook.md#tpsproxyp5speedlow

      - alert: TpsproxyTTFTHigh
        expr: instance:tpsproxy_slo_misses:breach_ratio{objective="ttft"}
        for: 2m
        keep_firing_for: 5m
        labels: {severity: warning, scope: instance}
        annotations:
          summary: P95 time to first token is over its target.
          description: *misses
          runbook_url: docs/runbook.md#tpsproxyttfthigh

      - alert: TpsproxyTTFTHigh
        expr: |
          fleet:tpsproxy_slo_misses:breach_ratio{objective="ttft"}
          and count without (instance, window) (instance:tpsproxy_slo_judged:increase{window="30m"} > 0) > 1
        for: 2m
        keep_firing_for: 5m
        labels: {severity: warning, scope: fleet}
        annotations:
          summary: P95 time to first token is over its target.
          description: *misses
          runbook_url: docs/runbook.md#tpsproxyttfthigh

      - alert: TpsproxyGapHigh
        expr: instance:tpsproxy_slo_misses:breach_ratio{objective="gap"}
        for: 2m
        keep_firing_for: 5m
        labels: {severity: warning, scope: instance}
        annotations:
          summary: Streams go silent for longer than the target allows.
          description: *misses
          runbook_url: docs/runbook.md#tpsproxygaphigh

      - alert: TpsproxyGapHigh
        expr: |
          fleet:tpsproxy_slo_misses:breach_ratio{objective="gap"}
          and count without (instance, window) (instance:tpsproxy_slo_judged:increase{window="30m"} > 0) > 1
        for: 2m
        keep_firing_for: 5m
        labels: {severity: warning, scope: fleet}
        annotations:
          summary: Streams go silent for longer than the target allows.
          description: *misses
          runbook_url: docs/runbook.md#tpsproxygaphigh

  # A hung engine finishes no request, so only the gauges can see it.
  - name: tpsproxy.in-flight
    rules:
      - record: instance:tpsproxy_started_streams:sum
        expr: sum by (job, instance, upstream, model) (tpsproxy_requests_in_flight{state=~"streaming|slow|stalled"})

      # Slow streams last longer, so they are a larger share of those in flight
      # than of those that finish. Hence a half, and not 5%.
      - alert: TpsproxyStreamsSlow
        expr: |
          sum by (job, instance, upstream, model) (tpsproxy_requests_in_flight{state="slow"})
          >= 3 > 0.5 * instance:tpsproxy_started_streams:sum
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Most running streams are under the target speed.
          description: '{{ $value }} streams for {{ $labels.model }} on {{ $labels.instance }} are under the target speed now.'
          runbook_url: docs/runbook.md#tpsproxystreamsslow

      - alert: TpsproxyStreamsStalled
        expr: |
          sum by (job, instance, upstream, model) (tpsproxy_requests_in_flight{state="stalled"})
          > 0.25 * instance:tpsproxy_started_streams:sum
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Streams have stopped in the middle of their replies.
          description: 'Silent streams for {{ $labels.model }} on {{ $labels.instance }}: {{ $value }}.'
          runbook_url: docs/runbook.md#tpsproxystreamsstalled

      # The gauge falls each time a client gives up, so its recent peak is judged.
      - alert: TpsproxyFirstTokenOverdue
        expr: |
          max by (job, instance, upstream, model) (max_over_time(tpsproxy_longest_wait_seconds[1m]))
          > clamp_min(10 * max by (job, instance, upstream, model) (tpsproxy_target_time_to_first_token_seconds), 20)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Streams are waiting far too long for a first token.
          description: 'A stream for {{ $labels.model }} on {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for its first token.'
          runbook_url: docs/runbook.md#tpsproxyfirsttokenoverdue

      # 140 s, a scrape and an evaluation come to under 4 minutes, which leaves no
      # time for a "for". A request must have been lost lately, or a restart and
      # then one long reply would fire it. After only two, a client must still be
      # waiting. Once it fires, it stays until the gauges return to 0.
      - alert: TpsproxyNoProgress
        expr: |
          max by (job, instance, upstream) (tpsproxy_no_progress_seconds) > 140
          and on (job, instance, upstream) (
            (tpsproxy_no_progress_requests >= 2) > tpsproxy_no_progress_requests offset 90s
            and on (job, instance, upstream) (tpsproxy_requests_in_flight > 0 or tpsproxy_no_progress_requests > 2)
            or ALERTS{alertname="TpsproxyNoProgress"}
          )
        labels: {severity: critical}
        annotations:
          summary: The engine has work and produces nothing.
          description: '{{ $labels.upstream }} behind {{ $labels.instance }} has given no token and no successful reply for {{ $value | humanizeDuration }}, while requests fail or their clients give up.'
          runbook_url: docs/runbook.md#tpsproxynoprogress

  # Not by model: a request that fails may never learn its model's name.
  - name: tpsproxy.failures
    rules:
      # A proxy_error never reached the engine, so it is no part of the engine's share.
      - record: instance:tpsproxy_requests:increase5m
        expr: sum by (job, instance, upstream) (increase(tpsproxy_requests_total{endpoint!="other",outcome!="proxy_error"}[5m]))

      - record: instance:tpsproxy_upstream_failures:increase2m
        expr: sum by (job, instance, upstream) (increase(tpsproxy_requests_total{endpoint!="other",outcome=~"upstream_error|truncated"}[2m]))
      - record: instance:tpsproxy_upstream_failures:increase5m
        expr: sum by (job, instance, upstream) (increase(tpsproxy_requests_total{endpoint!="other",outcome=~"upstream_error|truncated"}[5m]))
      - record: instance:tpsproxy_upstream_failures:increase10m
        expr: sum by (job, instance, upstream) (increase(tpsproxy_requests_total{endpoint!="other",outcome=~"upstream_error|truncated"}[10m]))
      - record: instance:tpsproxy_upstream_failures:ratio2m
        expr: |
          (instance:tpsproxy_upstream_failures:increase2m >= 5)
          / sum by (job, instance, upstream) (increase(tpsproxy_requests_total{endpoint!="other",outcome!="proxy_error"}[2m]))

      # One burst of up to a minute, as from a restart, must not fire it. So the
      # last 2 minutes must be bad too, now and a minute ago. Or else the failures
      # must be spread out, as on a quiet server or one that keeps restarting.
      - alert: TpsproxyUpstreamErrors
        expr: |
          (instance:tpsproxy_upstream_failures:increase5m >= 5) / instance:tpsproxy_requests:increase5m > 0.05
          and (
            instance:tpsproxy_upstream_failures:ratio2m > 0.1 and instance:tpsproxy_upstream_failures:ratio2m offset 1m > 0.1
            or max_over_time(instance:tpsproxy_upstream_failures:increase2m[10m]) < 2 / 3 * instance:tpsproxy_upstream_failures:increase10m
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The engine is failing requests.
          description: '{{ $value | humanizePercentage }} of requests to {{ $labels.upstream }} through {{ $labels.instance }} fail or are cut off.'
          runbook_url: docs/runbook.md#tpsproxyupstreamerrors

      - alert: TpsproxyUpstreamThrottling
        expr: |
          (sum by (job, instance, upstream) (increase(tpsproxy_requests_total{endpoint!="other",code="429"}[5m])) >= 5)
          / instance:tpsproxy_requests:increase5m > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The engine is refusing requests with 429.
          description: '{{ $value | humanizePercentage }} of requests to {{ $labels.upstream }} through {{ $labels.instance }} get a 429.'
          runbook_url: docs/runbook.md#tpsproxyupstreamthrottling

  # What is wrong with the proxy itself.
  - name: tpsproxy.proxy
    rules:
      # Any path counts, and no share is too small: none of these should happen.
      - alert: TpsproxyProxyErrors
        expr: sum by (job, instance, upstream) (increase(tpsproxy_requests_total{outcome="proxy_error"}[5m])) >= 5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The proxy itself is refusing requests.
          description: '{{ $labels.instance }} could not serve about {{ $value | printf "%.0f" }} requests for {{ $labels.upstream }} in 5 minutes. The engine is not at fault.'
          runbook_url: docs/runbook.md#tpsproxyproxyerrors

      # "for" outlasts the window, so that one long pause does not fire it.
      - alert: TpsproxyPaused
        expr: sum by (job, instance) (rate(tpsproxy_paused_seconds_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxy's own process is being held up.
          description: '{{ $labels.instance }} was paused for {{ $value | humanizePercentage }} of the last 5 minutes, and its streams with it.'
          runbook_url: docs/runbook.md#tpsproxypaused

      - alert: TpsproxyCertificateExpiring
        expr: min by (job, instance) (tpsproxy_tls_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxy's certificate has under 7 days left.
          description: 'The certificate of {{ $labels.instance }} {{ if gt $value 0.0 }}expires in {{ $value | humanizeDuration }}{{ else }}has expired{{ end }}.'
          runbook_url: docs/runbook.md#tpsproxycertificateexpiring

  - name: tpsproxy.drift
    interval: 2m
    rules:
      - record: fleet:tpsproxy_output_tokens_per_second:p50_1d
        expr: |
          histogram_quantile(0.5, sum_over_time(fleet:tpsproxy_output_tokens_per_second_bucket:rate5m[1d]))
          and sum by (job, upstream, model) (increase(tpsproxy_output_tokens_per_second_count[1d])) >= 200

      - alert: TpsproxyP50SpeedDrifting
        expr: 1 - fleet:tpsproxy_output_tokens_per_second:p50_1d / fleet:tpsproxy_output_tokens_per_second:p50_1d offset 1w > 0.15
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Median output speed is lower than a week ago.
          description: 'The last day''s P50 for {{ $labels.model }} on {{ $labels.upstream }} is {{ $value | humanizePercentage }} under that of a week before.'
          runbook_url: docs/runbook.md#tpsproxyp50speeddrifting

  # When these fire, the silence of the others means little.
  - name: tpsproxy.measurement
    rules:
      # Failures, embeddings and replies of a few tokens have no speed to find.
      - record: instance:tpsproxy_unobserved_requests:increase30m
        expr: sum by (job, instance, upstream, model) (increase(tpsproxy_no_rate_total{reason!~"no_output|too_short"}[30m]))

      # An unobserved request still has a speed if the engine timed it.
      - alert: TpsproxyMostRequestsUnrated
        expr: |
          (
            instance:tpsproxy_unobserved_requests:increase30m
            - sum by (job, instance, upstream, model) (increase(tpsproxy_output_tokens_per_second_count{rate_source="engine"}[30m]))
            >= 20
          ) / (
            instance:tpsproxy_unobserved_requests:increase30m
            + sum by (job, instance, upstream, model) (increase(tpsproxy_output_tokens_per_second_count{rate_source="observed"}[30m]))
          ) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most requests have no speed, so P5 does not cover them.
          description: '{{ $value | humanizePercentage }} of replies for {{ $labels.model }} on {{ $labels.instance }} have no speed.'
          runbook_url: docs/runbook.md#tpsproxymostrequestsunrated

      - alert: TpsproxyMeasurementsLost
        expr: |
          label_replace(sum by (job, instance) (increase(tpsproxy_meter_errors_total[15m])), "cause", "meter_errors", "", "") > 0
          or
          label_replace(sum by (job, instance) (increase(tpsproxy_records_dropped_total[15m])), "cause", "records_dropped", "", "") > 0
          or
          label_replace(sum by (job, instance) (increase(tpsproxy_no_rate_total{reason="unmeasured"}[15m])), "cause", "unmeasured", "", "") > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Measurements are being lost. Requests are not harmed.
          description: '{{ $labels.instance }} lost about {{ $value | printf "%.0f" }} in 15 minutes to {{ $labels.cause }}.'
          runbook_url: docs/runbook.md#tpsproxymeasurementslost

      # These two are the only rules that depend on the job's name.
      - alert: TpsproxyDown
        expr: up{job=~".*tpsproxy.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A proxy cannot be scraped.
          description: '{{ $labels.instance }} does not answer Prometheus. If it is down, its clients cannot reach the engine.'
          runbook_url: docs/runbook.md#tpsproxydown

      - alert: TpsproxyAbsent
        expr: absent(up{job=~".*tpsproxy.*"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus knows of no proxy.
          description: No target has a job with "tpsproxy" in its name.
          runbook_url: docs/runbook.md#tpsproxyabsent
