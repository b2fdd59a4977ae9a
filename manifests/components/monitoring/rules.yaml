apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tkm
  namespace: tkm-system
spec:
  groups:
    - name: tkm
      rules:
        - alert: TKMAgentDown
          expr: up{job="tkm-agent"} == 0
          for: 3m
          labels: {severity: critical}
          annotations:
            summary: "The agent on {{ $labels.node }} is down, so pods with a cache can neither start nor end there."
        - alert: TKMOperatorDown
          expr: absent(leader_election_master_status{job="tkm-operator"} == 1)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "No operator leads, so caches are not updated, and new pods may start cold."
        - alert: TKMCacheNotReady
          expr: max(tkm_caches{state="not_ready"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} caches are not ready. `tkm status` says why."
        - alert: TKMCacheDegraded
          expr: max(tkm_caches{state="degraded"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} caches could not be updated, or cannot be pulled by some nodes. See `tkm status`."
        - alert: TKMCacheSuspect
          expr: max(tkm_caches{state="suspect"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} caches are set aside for a workload that fails with them. `tkm status` says which."
        - alert: TKMCacheHealed
          expr: max(tkm_caches{state="healed"}) > 0
          for: 1m
          labels: {severity: info}
          annotations:
            summary: "{{ $value }} caches had bad entries replaced in the last day. `tkm status` says who taught them."
        - alert: TKMImageNotTrusted
          expr: sum by (reason) (increase(tkm_verification_failures_total[10m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "An image keeps being refused as {{ $labels.reason }}."
        - alert: TKMColdStarts
          expr: >-
            sum(increase(tkm_volume_mounts_total{result="cold"}[30m]))
            > 0.25 * sum(increase(tkm_volume_mounts_total{result!="absent"}[30m]))
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "More than a quarter of volumes start cold."
        - alert: TKMPodsCompile
          expr: sum by (cause) (increase(tkm_pod_compilations_total{cause!="NoCache"}[1h])) > 100
          for: 15m
          labels: {severity: info}
          annotations:
            summary: "Pods compile what their caches lack, for the cause {{ $labels.cause }}. Ask `tkm explain POD`."
        - alert: TKMStoreDiskFull
          expr: tkm_store_disk_free_ratio < 0.05
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The store's disk on {{ $labels.node }} is almost full, and then pods start cold."
        - alert: TKMVolumeOverLimit
          expr: tkm_volumes_over_limit > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A pod on {{ $labels.node }} has nearly reached or passed agent.volumeSize. It has an Event."
