{{- $policy := .Values.networkPolicy }}
{{- $replicas := dict "podSelector" (dict "matchLabels" (include "steerbot.selector" . | fromYaml)) }}
{{- $ports := list }}
{{- range include "steerbot.ports" . | fromYaml }}
{{- $ports = append $ports (dict "port" .) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "steerbot.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  podSelector: {{ toJson $replicas.podSelector }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- if or $ports $policy.metricsFrom }}
  ingress:
    {{- if $ports }}
    - ports: {{ toJson $ports }}
      {{- with $policy.webhooksFrom }}
      # A standby passes requests on to the leader.
      from: {{ append . $replicas | toJson }}
      {{- end }}
    {{- end }}
    {{- with $policy.metricsFrom }}
    - ports: [{port: health}]
      from: {{ toJson . }}
    {{- end }}
  {{- end }}
  {{- with $policy.egress }}
  egress:
    {{- range . }}
    - {{ toJson . }}
    {{- end }}
    {{- if $ports }}
    - ports: {{ toJson $ports }}
      to: [{{ toJson $replicas }}]
    {{- end }}
  {{- end }}
