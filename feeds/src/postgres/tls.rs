//! TLS to PostgreSQL, checked as far as libpq's `sslmode` would check it.

use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::certificate::Certificate;

/// What is checked in the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CertificateCheck {
    Nothing,
    Issuer,
    IssuerAndName,
}

pub struct Tls {
    pub check: CertificateCheck,
    /// A file of root certificates, in place of the system's.
    pub roots: Option<String>,
    /// The files of a client certificate and of its key.
    pub identity: Option<(String, String)>,
}

impl Tls {
    pub fn client_config(&self) -> anyhow::Result<ClientConfig> {
        let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
        let verifier = self.verifier(provider.signature_verification_algorithms)?;
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some((certificate, key)) => {
                let identity = SingleCertAndKey::from(identity(certificate, key, provider)?);
                builder.with_client_cert_resolver(Arc::new(identity))
            }
            None => builder.with_no_client_auth(),
        };
        // Required with `sslnegotiation=direct`, and harmless otherwise.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }

    fn verifier(&self, algorithms: WebPkiSupportedAlgorithms) -> anyhow::Result<Verifier> {
        let (mut roots, mut named_roots) = (RootCertStore::empty(), Vec::new());
        if self.check != CertificateCheck::Nothing {
            roots.add_parsable_certificates(match &self.roots {
                Some(file) => {
                    // rustls takes a root at its word, even one that has expired or is no authority.
                    let mut named = certificates(file)?;
                    named.retain(|der| {
                        let current = Certificate::parse(der)
                            .filter(|root| root.check_dates(UnixTime::now()).is_ok());
                        let is_authority = current.as_ref().is_some_and(Certificate::may_issue);
                        named_roots.extend(current);
                        is_authority
                    });
                    named
                }
                None => rustls_native_certs::load_native_certs().certs,
            });
            ensure!(
                !(roots.is_empty() && named_roots.is_empty()),
                "found no root certificates that are in date; name a PEM file in sslrootcert"
            );
        }
        Ok(Verifier {
            check: self.check,
            roots,
            named_roots,
            algorithms,
        })
    }
}

fn identity(
    certificate_file: &str,
    key_file: &str,
    provider: &CryptoProvider,
) -> anyhow::Result<CertifiedKey> {
    let key = PrivateKeyDer::from_pem_file(key_file)
        .with_context(|| format!("no private key in {key_file}"))?;
    let chain = certificates(certificate_file)?;
    let Some(certificate) = chain.first().and_then(version_1) else {
        return Ok(CertifiedKey::from_der(chain, key, provider)?);
    };
    let key = provider.key_provider.load_private_key(key)?;
    ensure!(
        key.public_key() == Some(certificate.public_key()?),
        "{key_file} is not the key of {certificate_file}"
    );
    Ok(CertifiedKey::new(chain, key))
}

fn version_1(certificate: &CertificateDer<'_>) -> Option<Certificate> {
    Certificate::parse(certificate).filter(Certificate::is_version_1)
}

fn certificates(file: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {file}"))
}

#[derive(Debug)]
struct Verifier {
    check: CertificateCheck,
    roots: RootCertStore,
    /// Those of `sslrootcert`. Only what they issue directly is excused from the rules of rustls.
    named_roots: Vec<Certificate>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn check_issuer(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        match Certificate::parse(end_entity) {
            Some(own)
                if self.named_roots.contains(&own)
                    && own.is_issued_by(&own, self.algorithms.all) =>
            {
                own.check_dates(now)
            }
            Some(old) if old.is_version_1() => {
                self.require_named_issuer(&old, "is of version 1")?;
                old.check_dates(now)
            }
            _ => verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(end_entity)?,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )
            .map_err(explain),
        }
    }

    fn check_name(
        &self,
        end_entity: &CertificateDer<'_>,
        host: &ServerName<'_>,
    ) -> Result<(), rustls::Error> {
        match Certificate::parse(end_entity) {
            Some(certificate) if certificate.has_common_name(host) => {
                self.require_named_issuer(&certificate, "names the host only in its Common Name")
            }
            Some(old) if old.is_version_1() => Err(CertificateError::NotValidForName.into()),
            _ => verify_server_name(&ParsedCertificate::try_from(end_entity)?, host),
        }
    }

    fn require_named_issuer(
        &self,
        certificate: &Certificate,
        flaw: &str,
    ) -> Result<(), rustls::Error> {
        let is_issuer = |root: &Certificate| {
            (root.may_issue() || root == certificate)
                && certificate.is_issued_by(root, self.algorithms.all)
        };
        if self.named_roots.iter().any(is_issuer) {
            return Ok(());
        }
        Err(rustls::Error::General(format!(
            "the server's certificate {flaw}, so sslrootcert must hold the certificate that signed it, \
            without name constraints; or issue one of version 3 with a subjectAltName"
        )))
    }
}

fn explain(error: rustls::Error) -> rustls::Error {
    match &error {
        rustls::Error::InvalidCertificate(CertificateError::Other(cause))
            if cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
        {
            rustls::Error::General(
                "the server's certificate is an authority's, so it must be self-signed and in sslrootcert".to_owned(),
            )
        }
        _ => error,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.check != CertificateCheck::Nothing {
            self.check_issuer(end_entity, intermediates, now)?;
        }
        if self.check == CertificateCheck::IssuerAndName {
            self.check_name(end_entity, server_name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Some(old) = version_1(certificate) else {
            return verify_tls12_signature(message, certificate, signature, &self.algorithms);
        };
        let is_signed = self.algorithms.mapping.iter().any(|(scheme, algorithms)| {
            *scheme == signature.scheme
                && old.has_signed(message, signature.signature(), algorithms)
        });
        is_signed
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match version_1(certificate) {
            Some(old) => verify_tls13_signature_with_raw_key(
                message,
                &old.public_key()?,
                signature,
                &self.algorithms,
            ),
            None => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
