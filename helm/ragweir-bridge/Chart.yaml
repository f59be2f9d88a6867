apiVersion: v2
name: ragweir-bridge
description: ragweir's gateways, or the bridges for the filter in an Envoy of your own.
version: 0.1.0
appVersion: 0.1.0
# For `unhealthyPodEvictionPolicy` and `matchLabelKeys`.
kubeVersion: ">=1.27.0-0"
