{{- $own := .Values.coordinator }}
# There is never more than one, since its store admits one process.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "weft.name" . }}-coordinator
  labels: {{- include "weft.labels" (list . "coordinator") | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ include "weft.name" . }}-join
  # Otherwise an upgrade could not replace one that is not ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "weft.labels" (list . "coordinator") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "weft.labels" (list . "coordinator") | nindent 8 }}
    spec:
      {{- include "weft.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: 130
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      containers:
        - name: coordinator
          {{- include "weft.container" (list . false) | nindent 10 }}
          args:
            - serve
            - --local-workers=0
            - --expect-workers={{ mul .Values.workers.replicas (max .Values.workers.gpus 1) }}
            - --grpc=0.0.0.0:7070
            - --http=0.0.0.0:8080
            - --state-dir=/state
            - --certs=/certs
            - --api-key-file=/keys/keys
            {{- include "weft.args" (concat (list "--model" .Values.model) $own.args) | indent 12 }}
          env: {{ prepend $own.env (dict "name" "WEFT_CACHE_DIR" "value" "/cache") | toJson }}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: https, containerPort: 8080}
          startupProbe:
            httpGet: {path: /live, port: https, scheme: HTTPS}
            periodSeconds: 5
            failureThreshold: {{ mul $own.startupMinutes 12 }}
          livenessProbe:
            httpGet: {path: /live, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          # Requests wait through a short recovery, so only a longer one takes it out of service.
          readinessProbe:
            httpGet: {path: /health, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $own.resources }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: cache, mountPath: /cache}
            - {name: certs, mountPath: /certs, readOnly: true}
            - {name: keys, mountPath: /keys, readOnly: true}
            {{- if .Values.models.existingClaim }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
      volumes:
        {{- include "weft.nodeVolume" . | nindent 8 }}
        - name: keys
          secret: {secretName: {{ include "weft.keySecret" . | quote }}}
        {{- with .Values.models.existingClaim }}
        - name: models
          persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}
        {{- end }}
  volumeClaimTemplates:
    {{- range $name, $size := dict "state" $own.stateSize "cache" $own.cacheSize }}
    - metadata: {name: {{ $name }}}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $size }}}}
        {{- with $own.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
    {{- end }}
