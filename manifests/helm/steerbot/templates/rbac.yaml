apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "steerbot.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "steerbot.metadata" . | nindent 2 }}
  namespace: {{ include "steerbot.workspaceNamespace" . | quote }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "steerbot.metadata" . | nindent 2 }}
  namespace: {{ include "steerbot.workspaceNamespace" . | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name | quote }}
    namespace: {{ .Release.Namespace | quote }}
