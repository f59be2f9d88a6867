#!/usr/bin/env bash
# Writes the ready Envoy configs, the bridge's manifest and the policy's schema into the given folder.
# The tests compare its output with envoy/.
set -euo pipefail
out=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
ragweir=${E2E_DIST:-dist}/ragweir

# write NAME PURPOSE FLAG...
write() {
    local name=$1 purpose=$2
    shift 2
    {
        echo "# $purpose"
        echo "# Copy it and edit the copy: \`make envoy-configs\` rewrites this file."
        "$ragweir" envoy "$@"
    } >"$out/$name.yaml"
}

api_keys=(--policy envoy/api-key.policy.yaml --api-key acme=acme-demo-key --api-key globex=globex-demo-key)
on_host=(--wasm dist/ragweir.wasm --cors-origin https://app.example.com)

"$ragweir" schema >"$out/policy.schema.json"

write api-key "Each API key belongs to a tenant. It takes issued keys, and two demo keys whose digests end the policy." "${api_keys[@]}" "${on_host[@]}"

write jwt "A JWT names the tenant. Put your provider's keys in jwks.json, and set issuer and audiences." \
    --policy envoy/jwt.policy.yaml "${on_host[@]}" --jwks jwks.json \
    --jwt-issuer https://auth.example.com --jwt-audience rag-api --claim-header tenant=x-tenant-id

# The listener for live streams would name one module for good, and this config names none.
write reload "The API-key gateway, with a policy that \`envoy/publish-policy.sh\` replaces while it runs." \
    --policy <(grep -v 'live: true' envoy/api-key.policy.yaml) "${api_keys[@]:2}" "${on_host[@]}"
# The filter's own config gives way to the file that it is read from.
discovered=$(
    awk '
        /^admin:/ { print "# Envoy reads no xDS without a name.\nnode: { id: gateway, cluster: gateway }\n" }
        /- name: envoy.filters.http.router$/ { in_filter = 0 }
        !in_filter { print }
        /- name: ragweir$/ {
            in_filter = 1
            indent = substr($0, 1, index($0, "-") - 1) "  "
            print indent "config_discovery:"
            print indent "  type_urls: [type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm]"
            print indent "  # Envoy reads this file at start-up, and whenever another is renamed to it."
            print indent "  config_source: { path_config_source: { path: ./ragweir-filter.yaml } }"
        }
    ' "$out/reload.yaml"
)
echo "$discovered" >"$out/reload.yaml"

{
    echo "# Two bridges, for the manifests in istio/ and envoy-gateway/. It has not run on a cluster."
    echo "# The Secret \`ragweir\` holds RAGWEIR_REDIS, RAGWEIR_BRIDGE_SECRET and RAGWEIR_ADMIN_TOKEN."
    echo "# \`docker build --target bridge .\` makes the image."
    echo "# Copy it and edit the copy: \`make envoy-configs\` rewrites this file from helm/ragweir-bridge."
    helm template ragweir-bridge helm/ragweir-bridge --namespace ragweir \
        --set image=registry.example.com/ragweir-bridge,existingSecret=ragweir | grep -v -e '^# Source: ' -e '^$'
} >"$out/kubernetes-bridge.yaml"
