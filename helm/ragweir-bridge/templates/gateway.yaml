{{- if .Values.gateway.image }}
{{- $gateway := .Values.gateway }}
{{- $policy := printf "ragweir-policy-%s" (sha256sum $gateway.policy | trunc 10) }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- with .Values.secrets }}
  {{- $_ := set $annotations "checksum/secrets" (toJson . | sha256sum) }}
{{- end }}
# Its name follows its text, so a changed policy replaces the pods, and a wrong one never reaches an old pod.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $policy }}
  namespace: {{ .Release.Namespace | quote }}
  labels: { app: ragweir-gateway }
  # Old pods need theirs for as long as a rollout is stuck.
  annotations: { helm.sh/resource-policy: keep }
immutable: true
data:
  policy.yaml: {{ toJson $gateway.policy }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ragweir-gateway
  namespace: {{ .Release.Namespace | quote }}
  labels: { app: ragweir-gateway }
spec:
  replicas: {{ $gateway.replicas }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: ragweir-gateway }
  template:
    metadata:
      labels: { app: ragweir-gateway }
      {{- with $annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      # 5 s to leave the Service, 30 s for the calls under way, and 10 s to book them.
      terminationGracePeriodSeconds: 55
      {{- include "ragweir-bridge.placement" (dict "Values" .Values "app" "ragweir-gateway") | nindent 6 }}
      containers:
        - name: gateway
          image: {{ $gateway.image | quote }}
          args:
            - --policy=/etc/ragweir-policy/policy.yaml
            - --listen=0.0.0.0:10000
            - --admin=0.0.0.0:9701
            - --envoy-admin=0.0.0.0:9901
            - --workers={{ $gateway.workers }}
            {{- if $gateway.tlsSecret }}
            - --tls-cert=/etc/ragweir-tls/tls.crt
            - --tls-key=/etc/ragweir-tls/tls.key
            {{- end }}
            {{- range $gateway.args }}
            - {{ replace "$" "$$" . | quote }}
            {{- end }}
          ports:
            - { name: clients, containerPort: 10000 }
            - { name: admin, containerPort: 9701 }
            - { name: statistics, containerPort: 9901 }
          envFrom:
            - secretRef: { name: {{ .Values.existingSecret | default "ragweir-bridge" | quote }} }
            {{- with $gateway.keysSecret }}
            - secretRef: { name: {{ quote . }} }
            {{- end }}
          env:
            {{- include "ragweir-bridge.env" (dict "Values" .Values "required" (list "RAGWEIR_REDIS" "RAGWEIR_ADMIN_TOKEN")) | nindent 12 }}
          volumeMounts:
            - { name: policy, mountPath: /etc/ragweir-policy, readOnly: true }
            - { name: scratch, mountPath: /tmp }
            {{- if $gateway.tlsSecret }}
            - { name: certificate, mountPath: /etc/ragweir-tls, readOnly: true }
            {{- end }}
            {{- if .Values.caSecret }}
            - { name: authorities, mountPath: /etc/ragweir, readOnly: true }
            {{- end }}
          # Once it has passed, an outage of Redis does not fail it: each route's `outage` applies.
          readinessProbe:
            httpGet: { path: /_ragweir/ready, port: 10000, scheme: {{ ternary "HTTP" "HTTPS" (empty $gateway.tlsSecret) }} }
            periodSeconds: 2
            timeoutSeconds: 3
          # The program stops by itself if Envoy dies.
          livenessProbe:
            httpGet: { path: /healthz, port: 9701 }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          {{- with $gateway.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "ragweir-bridge.lockedDown" . | nindent 10 }}
      volumes:
        - { name: policy, configMap: { name: {{ $policy }} } }
        - { name: scratch, emptyDir: { sizeLimit: 256Mi } }
        {{- with $gateway.tlsSecret }}
        - { name: certificate, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- if .Values.caSecret }}
        {{- include "ragweir-bridge.authorities" . | nindent 8 }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: ragweir-gateway
  namespace: {{ .Release.Namespace | quote }}
  labels: { app: ragweir-gateway }
spec:
  type: {{ $gateway.serviceType }}
  selector: { app: ragweir-gateway }
  ports:
    - { name: clients, port: {{ ternary 80 443 (empty $gateway.tlsSecret) }}, targetPort: 10000 }
---
# Apart from the first, so that a load balancer never leads to these ports.
apiVersion: v1
kind: Service
metadata:
  name: ragweir-admin
  namespace: {{ .Release.Namespace | quote }}
  labels: { app: ragweir-gateway }
spec:
  selector: { app: ragweir-gateway }
  ports:
    - { name: admin, port: 9701 }
    - { name: statistics, port: 9901 }
{{- end }}
