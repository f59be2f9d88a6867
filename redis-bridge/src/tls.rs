/// The HTTP client looks for a process-wide provider, even for plain HTTP.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is far quicker to build"
)]
pub fn install_tls_provider() {
    // An error means that one is installed already.
    _ = rustls::crypto::ring::default_provider().install_default();
}
