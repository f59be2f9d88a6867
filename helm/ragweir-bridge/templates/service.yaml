{{- if .Values.image }}
apiVersion: v1
kind: Service
metadata:
  name: ragweir-bridge
  namespace: {{ .Release.Namespace | quote }}
  labels: { app: ragweir-bridge }
spec:
  # Headless, so that Envoy sees each bridge and judges its health itself.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: ragweir-bridge }
  ports:
    - { name: filters, port: 9700 }
    - { name: admin, port: 9701 }
{{- end }}
