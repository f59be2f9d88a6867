use sha2::{Digest as _, Sha256};

pub type Digest = [u8; 32];
pub type ShortDigest = [u8; 16];

/// SHA-256 over length-prefixed fields, so that no two lists of fields hash the same bytes.
#[derive(Clone)]
pub struct Hasher(Sha256);

impl Hasher {
    /// `purpose` keeps digests that are made for different uses apart.
    pub fn new(purpose: &str) -> Self {
        Self(Sha256::new()).field(purpose)
    }

    #[must_use]
    pub fn field(mut self, field: impl AsRef<[u8]>) -> Self {
        let field = field.as_ref();
        self.0.update((field.len() as u64).to_le_bytes());
        self.0.update(field);
        self
    }

    #[must_use]
    pub fn fields(self, fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        fields.into_iter().fold(self, Self::field)
    }

    pub fn finish(self) -> Digest {
        self.0.finalize().into()
    }

    pub fn finish_short(self) -> ShortDigest {
        self.finish().first_chunk().copied().unwrap_or_default()
    }
}
