{{- /* The rules that span several values, for which the schema's messages would be hard to read. */ -}}
{{- define "ragweir-bridge.check" -}}
{{- if not (or .Values.image .Values.gateway.image) }}
  {{- fail "set `image` for bridges, or `gateway.image` for whole gateways" }}
{{- end }}
{{- if ne (empty .Values.gateway.image) (empty .Values.gateway.policy) }}
  {{- fail "set `gateway.image` and `gateway.policy` together, the second with --set-file gateway.policy=policy.yaml" }}
{{- end }}
{{- if and .Values.image .Values.secrets (not .Values.secrets.RAGWEIR_BRIDGE_SECRET) }}
  {{- fail "bridges need `secrets.RAGWEIR_BRIDGE_SECRET`" }}
{{- end }}
{{- if eq (empty .Values.existingSecret) (empty .Values.secrets) }}
  {{- fail "set either `existingSecret` or `secrets`, and not both" }}
{{- end }}
{{- range $name, $value := .Values.secrets }}
  {{- if not (trim $value) }}
    {{- fail (printf "`secrets.%s` is blank" $name) }}
  {{- end }}
{{- end }}
{{- if and .Values.secrets (not .Values.secrets.RAGWEIR_EMBEDDINGS) }}
  {{- range $name, $_ := .Values.settings }}
    {{- if regexMatch "^RAGWEIR_(EMBEDDINGS|SIMILAR)_" $name }}
      {{- fail (printf "`settings.%s` needs `secrets.RAGWEIR_EMBEDDINGS`" $name) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
