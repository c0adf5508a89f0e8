# hf:OWNER/REPO[:QUANT], or a path under /models.
model: hf:HuggingFaceTB/SmolLM2-360M-Instruct

image:
  # Build it from deploy/docker/Dockerfile, and push it to your own registry.
  repository: weft
  # By default the chart's version, with "-cuda" for workers that have GPUs.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A claim that holds models, at /models on the coordinator. Workers mount it too if it is shared.
# Otherwise each fetches its own tensors from the coordinator.
models:
  existingClaim: ""
  shared: false

coordinator:
  # Further flags of `weft serve`, such as ["--ctx", "8192"].
  args: []
  # Such as HF_TOKEN, from a secret.
  env: []
  # For batch jobs, and for what it downloads. The claims outlast the release.
  stateSize: 10Gi
  cacheSize: 100Gi
  storageClass: ""
  # How long a download may take before it listens.
  startupMinutes: 240
  resources: {}
  nodeSelector: {}
  tolerations: []

workers:
  replicas: 2
  # For each pod, which runs a worker on each. With 0, it runs one on its CPUs.
  gpus: 0
  # Further flags of `weft node`.
  args: []
  env: []
  # NCCL's transport within a pod.
  sharedMemory: 2Gi
  # Workers take their threads and memory from the limits.
  resources: {}
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

service:
  type: ClusterIP
  grpcPort: 7070
  httpPort: 8080

tls:
  # With ca.crt, tls.crt and tls.key, as cert-manager makes it. The certificate must also name
  # node.weft.invalid. By default the chart makes one, which upgrades keep.
  existingSecret: ""
  # Further names by which clients reach the service. After a change, delete the chart's secret.
  aliases: []

apiKeys:
  # With `keys`, a key on each line. By default the chart makes one, which upgrades keep.
  existingSecret: ""

# A Job that has the cluster answer a file, and resumes if it is restarted.
job:
  enabled: false
  # The claim that both paths are in.
  existingClaim: ""
  input: in.jsonl
  output: out.jsonl
  # Further flags of `weft job run`, such as ["-n", "256"].
  args: []
  backoffLimit: 30
