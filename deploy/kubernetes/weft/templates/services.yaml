apiVersion: v1
kind: Service
metadata:
  name: {{ include "weft.name" . }}
  labels: {{- include "weft.labels" (list . "coordinator") | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "weft.labels" (list . "coordinator") | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.grpcPort }}, targetPort: grpc}
    - {name: https, port: {{ .Values.service.httpPort }}, targetPort: https}
---
# For workers. The coordinator is not ready until they have joined.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "weft.name" . }}-join
  labels: {{- include "weft.labels" (list . "coordinator") | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "weft.labels" (list . "coordinator") | nindent 4 }}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc}
