{{- define "steerbot.selector" -}}
app.kubernetes.io/name: steerbot
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The name and labels of each of the release's objects. */}}
{{- define "steerbot.metadata" -}}
name: {{ .Release.Name | quote }}
{{ include "steerbot.labels" . }}
{{- end }}

{{- define "steerbot.labels" -}}
labels:
  {{- include "steerbot.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "steerbot.workspaceNamespace" -}}
{{ .Values.workspaces.namespace | default (printf "%s-workspaces" .Release.Namespace) }}
{{- end }}

{{/* The ports on which requests from outside arrive, by name. */}}
{{- define "steerbot.ports" -}}
{{- if .Values.webhooks.enabled }}
webhooks: {{ .Values.webhooks.port }}
{{- end }}
{{- if .Values.slackHttp.enabled }}
slack: {{ .Values.slackHttp.port }}
{{- end }}
{{- end }}

{{/* The variables that follow from the chart's own values. An empty one counts as unset. */}}
{{- define "steerbot.settings" -}}
{{- $labels := list }}
{{- range $name, $value := .Values.workspaces.nodeSelector }}
{{- $labels = append $labels (printf "%s=%s" $name $value) }}
{{- end -}}
HOME: /data
STEERBOT_DATA_DIR: /data/steerbot
STEERBOT_SHUTDOWN_SECONDS: {{ .Values.shutdownSeconds | quote }}
STEERBOT_HEALTH_HOST: 0.0.0.0
STEERBOT_HEALTH_PORT: "9464"
STEERBOT_WEBHOOK_HOST: 0.0.0.0
STEERBOT_WEBHOOK_PORT: {{ ternary .Values.webhooks.port "" .Values.webhooks.enabled | quote }}
SLACK_HTTP_HOST: 0.0.0.0
SLACK_HTTP_PORT: {{ ternary .Values.slackHttp.port "" .Values.slackHttp.enabled | quote }}
STEERBOT_SANDBOX: kubernetes
STEERBOT_SANDBOX_IMAGE: {{ .Values.workspaces.image | quote }}
STEERBOT_KUBERNETES_IMAGE: {{ .Values.image | quote }}
STEERBOT_KUBERNETES_NAMESPACE: {{ include "steerbot.workspaceNamespace" . | quote }}
STEERBOT_KUBERNETES_RUNTIME_CLASS: {{ .Values.workspaces.runtimeClass | quote }}
STEERBOT_KUBERNETES_NODE_SELECTOR: {{ join "," $labels | quote }}
STEERBOT_KUBERNETES_PULL_SECRETS: {{ join "," .Values.imagePullSecrets | quote }}
{{- end }}

{{/* `env`, as a container's. */}}
{{- define "steerbot.env" -}}
{{- $settings := include "steerbot.settings" . | fromYaml }}
{{- range $name, $value := .Values.env }}
{{- if or (hasKey $settings (upper $name)) (eq (upper $name) "STEERBOT_ADVERTISE_HOST") }}
{{- fail (printf "env.%s is set by the chart. Remove it, and see values.yaml for the value that it follows." $name) }}
{{- end }}
{{- $namesSecret := regexMatch "(TOKEN|KEY|SECRET|PASSWORD|HEADERS|DATABASE_URL)$" (upper $name) }}
{{- if or $namesSecret (regexMatch "://[^/@ ]*:[^/@ ]+@" (toString $value)) }}
{{- fail (printf "env.%s looks like a secret, and values are stored in the clear. Put it in existingSecret." $name) }}
{{- end }}
{{- end }}
{{- range $name, $value := merge $settings .Values.env }}
{{- /* JSON writes a large number in full. Kubernetes would put a variable's value in the place of $(NAME). */}}
{{- $text := ternary $value (toJson $value) (kindIs "string" $value) }}
- {name: {{ $name | quote }}, value: {{ $text | replace "$" "$$" | toJson }}}
{{- end }}
{{- end }}
