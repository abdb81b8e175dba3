# An image built from manifests/Dockerfile, such as registry.example.com/steerbot:1. Required.
image: ""
# Names of secrets. Threads' pods need a copy of each in their own namespace.
imagePullSecrets: []

# The secret that holds what .env would: the platforms' tokens, the model's key and the services' credentials.
existingSecret: steerbot
# Where the PostgreSQL URL is. Without it no pod starts.
database:
  existingSecret: ""  # if empty, the one above
  key: STEERBOT_DATABASE_URL

# Settings that are not secret, such as STEERBOT_ALLOWED_USERS. A change replaces the pods.
env: {}
# The text of steerbot.toml. Running pods take a change up once the kubelet has passed it on.
config: ""

# One leads for each platform, and the others stand by.
replicas: 2
# How long running calls get to finish when their pod is replaced.
shutdownSeconds: 25

# If either is on, a Service leads to it. Any replica passes a request on to the leader.
webhooks:
  enabled: false
  port: 8080
slackHttp:
  enabled: false
  port: 3000

workspaces:
  # Where threads' pods run. If empty, the release's namespace with "-workspaces" added.
  namespace: ""
  createNamespace: true
  # What commands run in. If empty, the bot's image.
  image: ""
  runtimeClass: ""
  nodeSelector: {}
  # The `hard` limits of a ResourceQuota for that namespace, such as {pods: "100"}.
  quota: {}

# Each is a list in NetworkPolicy's own form. Threads' pods are always denied all traffic.
networkPolicy:
  # Who may reach the webhook and Slack ports. If empty, anyone: their requests are signed.
  webhooksFrom: []
  # Who may read /metrics. If empty, no pod.
  metricsFrom: []
  # What the bot may reach. If empty, anything. A list must allow DNS, the API server and the database.
  egress: []

serviceAccount:
  annotations: {}
podAnnotations: {}
resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}
# Temporary files, and the mirrors of projects. Nothing that must last is kept here.
scratchSize: 20Gi
nodeSelector: {}
# The default would leave a lost node's replica unreplaced for five minutes.
tolerations:
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
priorityClassName: ""
hostAliases: []
# For certificates, skills and other files that steerbot.toml names.
extraVolumes: []
extraVolumeMounts: []
