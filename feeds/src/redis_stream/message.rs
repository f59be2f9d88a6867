//! A purge message: `format` is 1, and `purge` is a body for `POST /v1/purge`.

use crate::purge::Purge;

pub const MAX_PURGE_BYTES: usize = 1 << 20;

/// A stream entry as it was found, which may be anything.
pub struct Message {
    pub id: String,
    pub format: Option<Vec<u8>>,
    pub purge: Option<Vec<u8>>,
}

impl Message {
    /// The purge that the message asks for, or what is wrong with it.
    pub fn change(&self) -> Result<Purge, String> {
        let json = match (self.format.as_deref(), self.purge.as_deref()) {
            (Some(b"1"), Some(json)) => json,
            (Some(b"1"), None) => return Err("purge: the field is missing".to_owned()),
            (None, None) => {
                return Err(
                    "no format or purge field, or trimmed before it was delivered".to_owned(),
                );
            }
            _ => return Err("format: this feed reads only format 1".to_owned()),
        };
        if json.len() > MAX_PURGE_BYTES {
            return Err(format!("purge: longer than {MAX_PURGE_BYTES} bytes"));
        }
        // serde would also read an array, as the fields in their order.
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err("purge: must be a JSON object".to_owned());
        }
        let mut reader = serde_json::Deserializer::from_slice(json);
        let purge =
            serde_path_to_error::deserialize(&mut reader).map_err(|error| cut_short(&error))?;
        reader.end().map_err(|error| cut_short(&error))?;
        Ok(purge)
    }
}

/// serde quotes the value at fault, whatever its length.
fn cut_short(error: &impl std::fmt::Display) -> String {
    format!("purge: {:.300}", error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(format: &str, purge: &str) -> Result<Purge, String> {
        Message {
            id: "1-0".into(),
            format: Some(format.into()),
            purge: Some(purge.into()),
        }
        .change()
    }

    /// Producers and their streams outlive a release. Add samples, and never edit one.
    #[test]
    fn format_1_messages_keep_their_meaning() {
        let samples: Vec<serde_json::Value> =
            serde_json::from_str(include_str!("../../samples/stream-format-1.json")).unwrap();
        for sample in samples {
            let purge = read("1", sample["purge"].as_str().unwrap()).unwrap();
            assert_eq!(serde_json::to_value(purge).unwrap(), sample["request"]);
        }
    }

    #[test]
    fn a_malformed_message_is_never_read_as_a_wider_purge() {
        for (format, purge, named) in [
            ("2", r#"{"tenant":"a"}"#, "format"),
            ("1", r#"["a"]"#, "object"),
            ("1", r#"{"tenant":"a"} x"#, "trailing"),
            ("1", r#"{"documents":[1]}"#, "tenant"),
            ("1", r#"{"tenant":"a","document":[1]}"#, "document"),
            ("1", r#"{"tenant":"a","documents":[]}"#, "documents"),
            ("1", r#"{"tenant":"a","documents":null}"#, "documents"),
            ("1", r#"{"tenant":"a","namespace":null}"#, "namespace"),
            ("1", r#"{"tenant":"a","keys":null}"#, "keys"),
            ("1", r#"{"tenant":"a","documents":[1,1.5]}"#, "documents[1]"),
            (
                "1",
                r#"{"tenant":"a","documents":[{"id":1,"verison":2}]}"#,
                "documents[0]",
            ),
        ] {
            let reason = read(format, purge).unwrap_err();
            assert!(reason.contains(named), "{purge}: {reason}");
        }
    }
}
