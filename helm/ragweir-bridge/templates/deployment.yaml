{{- include "ragweir-bridge.check" . }}
{{- if .Values.image }}
{{- $secret := .Values.existingSecret | default "ragweir-bridge" | quote }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- with .Values.secrets }}
  {{- /* A pod reads its Secret only when it starts, so a change has to replace the pods. */}}
  {{- $_ := set $annotations "checksum/secrets" (toJson . | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ragweir-bridge
  namespace: {{ .Release.Namespace | quote }}
  labels: { app: ragweir-bridge }
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: ragweir-bridge }
  template:
    metadata:
      labels:
        app: ragweir-bridge
        # Filters call it in cleartext, not through the mesh.
        sidecar.istio.io/inject: "false"
      {{- with $annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      # A bridge gives live streams 30 s to finish.
      terminationGracePeriodSeconds: 35
      {{- include "ragweir-bridge.placement" (dict "Values" .Values "app" "ragweir-bridge") | nindent 6 }}
      containers:
        - name: bridge
          image: {{ .Values.image | quote }}
          args: [--listen, "0.0.0.0:9700", --admin, "0.0.0.0:9701"]
          ports:
            - { name: filters, containerPort: 9700 }
            - { name: admin, containerPort: 9701 }
          envFrom:
            - secretRef: { name: {{ $secret }} }
          env:
            {{- include "ragweir-bridge.env" (dict "Values" .Values "required" (list "RAGWEIR_REDIS" "RAGWEIR_BRIDGE_SECRET" "RAGWEIR_ADMIN_TOKEN")) | nindent 12 }}
            {{- if .Values.caSecret }}
          volumeMounts:
            - { name: authorities, mountPath: /etc/ragweir, readOnly: true }
            {{- end }}
          readinessProbe:
            httpGet: { path: /readyz, port: 9701 }
            # Time for Envoy to resolve and check a new bridge before a rollout or a drain takes the next one.
            # It delays no traffic, since the Service lists bridges that are not ready.
            initialDelaySeconds: 40
            periodSeconds: 5
            timeoutSeconds: 3
          # It passes while Redis is down, which a restart would not cure.
          livenessProbe:
            httpGet: { path: /healthz, port: 9701 }
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "ragweir-bridge.lockedDown" . | nindent 10 }}
      {{- if .Values.caSecret }}
      volumes:
        {{- include "ragweir-bridge.authorities" . | nindent 8 }}
      {{- end }}
{{- end }}
