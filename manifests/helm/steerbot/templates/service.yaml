{{- with include "steerbot.ports" . | fromYaml }}
apiVersion: v1
kind: Service
metadata:
  {{- include "steerbot.metadata" $ | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
spec:
  selector:
    {{- include "steerbot.selector" $ | nindent 4 }}
  ports:
    {{- range $name, $port := . }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
{{- end }}
