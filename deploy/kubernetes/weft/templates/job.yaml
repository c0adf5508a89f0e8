{{- if .Values.job.enabled }}
{{- $own := .Values.job }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so each revision has its own. It resumes what an earlier one began.
  name: {{ include "weft.name" . }}-job-{{ .Release.Revision }}
  labels: {{- include "weft.labels" (list . "job") | nindent 4 }}
spec:
  backoffLimit: {{ $own.backoffLimit }}
  template:
    metadata:
      labels: {{- include "weft.labels" (list . "job") | nindent 8 }}
    spec:
      {{- include "weft.pod" . | nindent 6 }}
      restartPolicy: OnFailure
      containers:
        - name: job
          {{- include "weft.container" (list . false) | nindent 10 }}
          args:
            - job
            - run
            - --server={{ include "weft.name" . }}:{{ .Values.service.grpcPort }}
            - --ca=/ca/ca.pem
            - --api-key-file=/keys/keys
            {{- $files := list (printf "/data/%s" $own.input) "--output" (printf "/data/%s" $own.output) }}
            {{- include "weft.args" (concat $files $own.args) | indent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: ca, mountPath: /ca, readOnly: true}
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ required "job.existingClaim must name the claim with the job's input" $own.existingClaim | quote }}
        - name: ca
          secret:
            secretName: {{ include "weft.tlsSecret" . | quote }}
            items: [{key: ca.crt, path: ca.pem}]
        - name: keys
          secret: {secretName: {{ include "weft.keySecret" . | quote }}}
{{- end }}
