# shellcheck shell=bash
# Rust with the wasm32 standard library, rustfmt and Clippy.
target=wasm32-unknown-unknown
oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml")
pinned=1.96.0

recent() { have rustc && printf '%s\n' "$oldest" "$(rustc --version | cut -d' ' -f2)" | sort --version-sort --check=quiet; }
usable() { recent && rustc --target $target --crate-type lib --emit metadata -o "$TOOLS/probe.rmeta" - </dev/null &>/dev/null; }

have cc || fail "install a C compiler (Debian and Ubuntu: build-essential)"
usable && exit

# conda comes before rustup, which would change a toolchain outside the checkout.
if conda_install rust "rust=$pinned" "rust-std-$target=$pinned"; then
    link "$TOOLS/rust/bin" cargo cargo-clippy cargo-fmt clippy-driver rustc rustdoc rustfmt
    exit
fi
if have rustup && recent; then
    say "adding the $target target with rustup"
    # Perl's alarm is the time limit that both Linux and macOS have.
    quietly perl -e 'alarm 120; exec @ARGV' rustup target add $target && usable && exit
fi
fail "install Rust $oldest or later (https://rustup.rs), then run: rustup target add $target"
