{{- range $app, $image := dict "ragweir-bridge" .Values.image "ragweir-gateway" .Values.gateway.image }}
{{- if $image }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $app }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: { app: {{ $app }} }
spec:
  maxUnavailable: 1
  # No new pod is ready while Redis is down, which must not keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: {{ $app }} }
{{- end }}
{{- end }}
