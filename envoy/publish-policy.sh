#!/usr/bin/env bash
# Gives a policy to the Envoy of reload.yaml, running or not.
set -euo pipefail
if (($# < 3)); then
    echo "usage: $0 POLICY MODULE.wasm ragweir-filter.yaml [FLAG OF \`ragweir envoy\`...]" >&2
    exit 2
fi
policy=$1 module=$2 published=$3

# The filter checks the keys, so a forgotten --api-keys would let everyone in. Where Envoy listens is not
# known here, so the policy must be fit for a public address.
ragweir envoy --listen 0.0.0.0:10000 --policy "$policy" "${@:4}" >/dev/null
parts=$(ragweir envoy --parts --policy "$policy" --wasm "$module" "${@:4}")

draft=$(mktemp "$published.XXXXXX")
trap 'rm -f "$draft"' EXIT
{
    echo 'resources:'
    echo '  - "@type": type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig'
    echo '    name: ragweir'
    # What is nested under the filter's name.
    awk '/^ ? ? ?[^ ]/ { inside = $0 == "  - name: ragweir"; next } inside' <<<"$parts"
} >"$draft"
chmod 644 "$draft"
# Envoy watches for a rename, and so never reads half a file.
mv "$draft" "$published"
