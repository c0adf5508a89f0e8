{{- $own := .Values.workers }}
{{- $hasGpus := gt (int $own.gpus) 0 }}
{{- $resources := deepCopy $own.resources }}
{{- if $hasGpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" (toString $own.gpus))) }}
{{- end }}
{{- $mountsModels := .Values.models.shared }}
{{- if and $mountsModels (not .Values.models.existingClaim) }}
{{- fail "models.shared needs models.existingClaim" }}
{{- end }}
# They have no probes. The coordinator watches them by their leases, and one that is stuck exits.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "weft.name" . }}-workers
  labels: {{- include "weft.labels" (list . "workers") | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  # Old and new workers may not speak one protocol, and there may be no GPUs for both.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "weft.labels" (list . "workers") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "weft.labels" (list . "workers") | nindent 8 }}
    spec:
      {{- include "weft.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: 130
      {{- with $own.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      affinity: {{ toJson $own.affinity }}
      containers:
        - name: workers
          {{- include "weft.container" (list . $hasGpus) | nindent 10 }}
          args:
            - node
            - --join={{ include "weft.name" . }}-join:7070
            - --device={{ $hasGpus | ternary "cuda" "cpu" }}
            - --certs=/certs
            {{- include "weft.args" $own.args | indent 12 }}
          env: {{ prepend $own.env (dict "name" "WEFT_CACHE_DIR" "value" "/cache") | toJson }}
          resources: {{ toJson $resources }}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: shared-memory, mountPath: /dev/shm}
            - {name: certs, mountPath: /certs, readOnly: true}
            {{- if $mountsModels }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
      volumes:
        - {name: cache, emptyDir: {}}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: {{ quote $own.sharedMemory }}}
        {{- include "weft.nodeVolume" . | nindent 8 }}
        {{- if $mountsModels }}
        - name: models
          persistentVolumeClaim: {claimName: {{ quote .Values.models.existingClaim }}, readOnly: true}
        {{- end }}
