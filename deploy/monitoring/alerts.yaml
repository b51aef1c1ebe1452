# What to do about each alert is in docs/kubernetes.md. `spec` is a plain Prometheus rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: vaestream
spec:
  groups:
    - name: vaestream
      rules:
        - alert: VaestreamDown
          expr: absent(up{job="vaestream"} == 1)
          for: 2m
          labels: {severity: critical}
          annotations: {summary: No replica answers.}
        - alert: VaestreamReplicaDown
          expr: up{job="vaestream"} == 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "{{ $labels.pod }} does not answer."}
        - alert: VaestreamRestarted
          expr: resets(vaestream_frames_total[30m]) > 0
          labels: {severity: warning}
          annotations: {summary: "The server in {{ $labels.pod }} exited and started again."}
        - alert: VaestreamKernelFallback
          expr: vaestream_kernel_fallbacks_total > 0
          labels: {severity: warning}
          annotations: {summary: "A kernel failed its self-check in {{ $labels.pod }}."}
        - alert: VaestreamRefusing
          expr: sum by (namespace) (rate(vaestream_refusals_total{code="RESOURCE_EXHAUSTED"}[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: Replicas keep refusing sessions for want of room.}
        # 0.9 is the default of --reservable.
        - alert: VaestreamNoSpareReplica
          expr: >-
            sum by (namespace) (vaestream_reserved_compute_ratio)
            > 0.9 * (count by (namespace) (vaestream_reserved_compute_ratio) - 1)
          for: 15m
          labels: {severity: warning}
          annotations: {summary: The real-time sessions would not fit on one replica fewer.}
        - alert: VaestreamWaitingForMemory
          expr: vaestream_sessions{state="waking"} > 0
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "Sessions take turns at the memory of {{ $labels.pod }}."}
        - alert: VaestreamWaitingForHostMemory
          expr: vaestream_host_memory_waiting_sessions > 0
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "Sessions take turns to send chunks to {{ $labels.pod }}."}
        - alert: VaestreamInexact
          expr: >-
            vaestream_verified_psnr_db{precision="fp16"} < 60
            or vaestream_verified_psnr_db{precision="bf16"} < 48
            or vaestream_verified_psnr_db < 40
          labels: {severity: warning}
          annotations: {summary: "{{ $labels.model }} misses its bar in {{ $labels.pod }}."}
        # One latent plays for 0.25 s at 16 frames a second.
        - alert: VaestreamSlowSteps
          expr: histogram_quantile(0.9, rate(vaestream_step_seconds_bucket[5m])) > 0.25
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "{{ $labels.pod }} decodes more slowly than video plays."}
        # The series begins at 1, which increase() alone would miss.
        - alert: VaestreamOverflow
          expr: >-
            increase(vaestream_ends_total{code="OUT_OF_RANGE"}[15m]) > 0
            or (vaestream_ends_total{code="OUT_OF_RANGE"} unless vaestream_ends_total offset 15m)
          labels: {severity: warning}
          annotations: {summary: "Frames overflowed in {{ $labels.pod }}."}
