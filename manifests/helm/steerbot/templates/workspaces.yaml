{{- $namespace := include "steerbot.workspaceNamespace" . }}
{{- if and .Values.workspaces.createNamespace (ne $namespace .Release.Namespace) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  {{- include "steerbot.labels" . | nindent 2 }}
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
---
# The bot reaches these pods through the API server, and all their traffic comes back over that connection.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ printf "%s-workspaces" .Release.Name | quote }}
  namespace: {{ quote $namespace }}
  {{- include "steerbot.labels" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: steerbot-workspace}
  policyTypes: [Ingress, Egress]
{{- if .Values.workspaces.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "steerbot.metadata" . | nindent 2 }}
  namespace: {{ quote $namespace }}
spec:
  hard: {{ toJson .Values.workspaces.quota }}
{{- end }}
