//! The keys of `--api-keys`. Their digests follow the policy in the filter's configuration, as comments, so
//! that a reload brings both at once and the config holds no key.

use std::collections::BTreeMap;
use std::rc::Rc;

use hex::FromHex;
use ragweir_protocol::{ShortDigest, api_key_digest};

const HEADING: &str = "\n# The digest of each key in --api-keys, and its tenant:\n";

#[derive(Clone, Debug, Default)]
pub struct FileKeys(BTreeMap<ShortDigest, Rc<str>>);

impl FileKeys {
    /// What to append to a policy, for pairs of a tenant and a key.
    pub fn appendix(keys: &[(String, String)]) -> String {
        // YAML takes some characters of a name for the end of a line.
        let line = |(tenant, key): &(String, String)| {
            let tenant = percent_encoding::utf8_percent_encode(tenant, &ESCAPED);
            format!(
                "# {} {tenant}\n",
                hex::encode(api_key_digest(key.as_bytes()))
            )
        };
        keys.iter()
            .map(line)
            .fold(HEADING.to_owned(), |text, line| text + &line)
    }

    /// Returns the policy alone, too.
    pub fn split_from(configuration: &str) -> (&str, Self) {
        let (policy, appendix) = configuration
            .rsplit_once(HEADING)
            .unwrap_or((configuration, ""));
        let key = |line: &str| {
            let (digest, tenant) = line.strip_prefix("# ")?.split_once(' ')?;
            let tenant = percent_encoding::percent_decode_str(tenant)
                .decode_utf8()
                .ok()?;
            Some((ShortDigest::from_hex(digest).ok()?, tenant.into()))
        };
        (policy, Self(appendix.lines().filter_map(key).collect()))
    }

    pub fn tenant_of(&self, digest: &ShortDigest) -> Option<Rc<str>> {
        self.0.get(digest).cloned()
    }
}

const ESCAPED: percent_encoding::AsciiSet = percent_encoding::CONTROLS.add(b'%').add(b' ');
