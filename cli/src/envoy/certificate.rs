//! The certificate with which the gateway serves HTTPS.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::Serialize;

/// Both are PEM.
#[derive(Serialize)]
pub struct Certificate {
    chain: String,
    key: String,
}

impl Certificate {
    /// No message quotes the key's file.
    pub fn read(chain_file: &Path, key_file: &Path) -> Result<Self> {
        let chain = crate::text_file::read(chain_file).context("--tls-cert")?;
        let key = crate::text_file::read(key_file).context("--tls-key")?;
        let (chain_file, key_file) = (chain_file.display(), key_file.display());
        let certificates: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(chain.as_bytes()).collect();
        let certificates = certificates.unwrap_or_default();
        ensure!(
            !certificates.is_empty(),
            "--tls-cert: {chain_file} holds no certificate in PEM"
        );
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes());
        let private = private.map_err(|_| {
            anyhow!("--tls-key: {key_file} holds no private key in PEM, or one with a passphrase")
        })?;
        let provider = CryptoProvider::get_default().context("no cryptography is installed")?;
        // Envoy reads some kinds of keys and certificates that this cannot, and judges those itself.
        if let Err(rustls::Error::InconsistentKeys(_)) =
            CertifiedKey::from_der(certificates, private, provider)
        {
            bail!("--tls-key: {key_file} is not the key of the first certificate in {chain_file}");
        }
        Ok(Self { chain, key })
    }
}
