{{- /* What the pods of bridges and of gateways have in common. Each takes a dict with `Values`. */ -}}
{{- define "ragweir-bridge.placement" -}}
# Otherwise a Service named `ragweir-redis` or the like adds variables that start with RAGWEIR_.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext:
  runAsNonRoot: true
  seccompProfile: { type: RuntimeDefault }
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: { app: {{ .app }} }
    matchLabelKeys: [pod-template-hash]
# As a second constraint above, this would turn off all spreading where nodes have no zone.
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: topology.kubernetes.io/zone
          labelSelector:
            matchLabels: { app: {{ .app }} }
{{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "ragweir-bridge.env" -}}
{{- $secret := .Values.existingSecret | default "ragweir-bridge" | quote -}}
# Named one by one as well, so that Kubernetes reports a key that the Secret lacks.
{{- range .required }}
- name: {{ . }}
  valueFrom:
    secretKeyRef: { name: {{ $secret }}, key: {{ . }} }
{{- end }}
{{- range $name, $value := .Values.settings }}
{{- /* Helm would write a million as 1e+06, and Kubernetes would expand $(NAME). */}}
- name: {{ $name }}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | replace "$" "$$" | quote }}
{{- end }}
{{- if .Values.caSecret }}
- name: SSL_CERT_FILE
  value: /etc/ragweir/ca.crt
{{- end }}
{{- end }}

{{- define "ragweir-bridge.lockedDown" -}}
# A program that refuses its settings gives the reason in its log.
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "ragweir-bridge.authorities" -}}
- name: authorities
  secret:
    secretName: {{ quote .Values.caSecret }}
    # The Secret may hold a private key too.
    items: [{ key: ca.crt, path: ca.crt }]
{{- end }}
