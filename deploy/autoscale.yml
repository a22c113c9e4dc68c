# Scales a Kubernetes Deployment of workers with KEDA. Give its pods a terminationGracePeriodSeconds of 140.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: tidewire-worker
spec:
  scaleTargetRef:
    name: tidewire-worker
  minReplicaCount: 2
  maxReplicaCount: 20
  triggers:
    # Grow when interactive work has waited 2 s. Age also rises under an upstream
    # cool-down, where more workers wouldn't help, so it counts only while most slots are in use.
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus:9090
        threshold: "2"
        query: >-
          max(tidewire_queue_age_seconds{priority="interactive"})
          * (sum(tidewire_slots_in_use) / sum(tidewire_slots) > bool 0.7)
    # An empty queue doesn't mean idle workers, so keep one for every 600 running generations.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus:9090
        threshold: "600"
        query: sum(tidewire_slots_in_use)
