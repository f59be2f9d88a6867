# shellcheck shell=bash
# The runner of wasm-bindgen-test, which must be the very version that the tests link.
version=$(sed -n '/^name = "wasm-bindgen"$/{n;s/^version = "\(.*\)"/\1/p;}' "$ROOT/Cargo.lock")
runner=wasm-bindgen-test-runner
have $runner && [[ $($runner --version) == *" $version" ]] && exit

need rust
say "compiling $runner $version"
# Unoptimised and without TLS it compiles several times faster, and it has little work to do.
CARGO_PROFILE_DEV_DEBUG=false quietly cargo install wasm-bindgen-cli --version "=$version" \
    --bin $runner --debug --no-default-features --force --root "$TOOLS" ||
    fail "install it with: cargo install wasm-bindgen-cli --version $version"
