{{- $name := include "weft.name" . }}
{{- if not .Values.tls.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "weft.tlsSecret" . }}
type: kubernetes.io/tls
{{- with lookup "v1" "Secret" .Release.Namespace (include "weft.tlsSecret" .) }}
data: {{ toJson .data }}
{{- else }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $names := list "node.weft.invalid" "localhost" $name $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) }}
{{- $authority := genCA "Weft cluster CA" 3653 }}
{{- $node := genSignedCert $name (list "127.0.0.1") (concat $names .Values.tls.aliases) 3653 $authority }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $node.Cert }}
  tls.key: {{ b64enc $node.Key }}
{{- end }}
{{- end }}
{{- if not .Values.apiKeys.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "weft.keySecret" . }}
{{- with lookup "v1" "Secret" .Release.Namespace (include "weft.keySecret" .) }}
data: {{ toJson .data }}
{{- else }}
data:
  keys: {{ randAlphaNum 48 | b64enc }}
{{- end }}
{{- end }}
