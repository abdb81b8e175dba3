apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "steerbot.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  # While the database is down no replica is ready, and that must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "steerbot.selector" . | nindent 6 }}
