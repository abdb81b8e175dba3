apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "steerbot.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
data:
  steerbot.toml: {{ toJson .Values.config }}
