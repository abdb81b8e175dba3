{{- $ports := include "steerbot.ports" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "steerbot.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ .Values.replicas }}
  # A new replica is standing by before an old one goes.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "steerbot.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "steerbot.labels" . | nindent 6 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      automountServiceAccountToken: true
      # A Service named steerbot would otherwise set STEERBOT_PORT, which is no setting.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdownSeconds 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "steerbot.selector" . | nindent 14 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      hostAliases: {{ toJson .Values.hostAliases }}
      containers:
        - name: steerbot
          image: {{ required "Set image to one that you built from manifests/Dockerfile." .Values.image | quote }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          envFrom:
            - secretRef: {name: {{ quote .Values.existingSecret }}}
          env:
            # Named, so that no replica starts without it and keeps a journal of its own in scratch space.
            - name: STEERBOT_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.database.existingSecret | default .Values.existingSecret | quote }}
                  key: {{ quote .Values.database.key }}
            - name: STEERBOT_ADVERTISE_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- include "steerbot.env" . | trim | nindent 12 }}
          ports:
            - {name: health, containerPort: 9464}
            {{- range $name, $port := $ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          # The port opens once the cluster has been probed, which may wait for an image or a node.
          startupProbe:
            httpGet: {path: /live, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 330
          livenessProbe:
            httpGet: {path: /live, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 3
            timeoutSeconds: 3
          {{- if $ports }}
          # Requests keep coming until every node has heard that the pod is going.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/steerbot, readOnly: true}
            - {name: scratch, mountPath: /data, subPath: data}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ quote .Release.Name }}}
        - name: scratch
          emptyDir: {sizeLimit: {{ .Values.scratchSize }}}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
