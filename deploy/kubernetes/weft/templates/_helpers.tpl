{{- define "weft.name" -}}
{{- $name := contains "weft" .Release.Name | ternary .Release.Name (printf "%s-weft" .Release.Name) -}}
{{- $name | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "weft.tlsSecret" -}}
{{- .Values.tls.existingSecret | default (printf "%s-tls" (include "weft.name" .)) -}}
{{- end }}

{{- define "weft.keySecret" -}}
{{- .Values.apiKeys.existingSecret | default (printf "%s-keys" (include "weft.name" .)) -}}
{{- end }}

{{/* It takes the root and a component. */}}
{{- define "weft.labels" -}}
app.kubernetes.io/name: weft
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The items of a list of arguments. Kubernetes would expand $(NAME) in them, but for "$$". */}}
{{- define "weft.args" -}}
{{- range . }}
- {{ (kindIs "string" . | ternary . (toJson .)) | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}

{{- define "weft.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* It takes the root, and whether the container has GPUs. */}}
{{- define "weft.container" -}}
{{- $root := first . -}}
{{- $tag := $root.Values.image.tag | default (printf "%s%s" $root.Chart.AppVersion (last . | ternary "-cuda" "")) -}}
image: {{ printf "%s:%s" $root.Values.image.repository (toString $tag) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
command: [weft]
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "weft.nodeVolume" -}}
- name: certs
  secret:
    secretName: {{ include "weft.tlsSecret" . | quote }}
    items:
      - {key: ca.crt, path: ca.pem}
      - {key: tls.crt, path: node.pem}
      - {key: tls.key, path: node.key}
{{- end }}
