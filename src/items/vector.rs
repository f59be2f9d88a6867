//! One vector, as the backend spelled it: a list of numbers, or 32-bit floats in base64.

use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ragweir_protocol::LARGEST_ITEM;

use super::Vectors;
use crate::policy::ItemShape;
use crate::pool::Pool;

/// Whether it may be stored by itself.
pub fn is_plain(vector: &[u8]) -> bool {
    let is_of_numbers = |byte: &u8| matches!(byte, b'+'..=b'9' | b'e' | b'E' | ..=b' ');
    vector.len() <= LARGEST_ITEM
        && !is_blank(vector)
        && match vector {
            [b'"', _, .., b'"'] => true,
            // With no early exit, the loop is vectorised.
            [b'[', numbers @ .., b']'] => {
                !numbers.trim_ascii().is_empty()
                    && numbers
                        .iter()
                        .fold(true, |all, byte| all & is_of_numbers(byte))
            }
            _ => false,
        }
}

/// A model that has failed gives zeros, or what is not a number. A good vector shows itself in its first few.
pub fn is_blank(vector: &[u8]) -> bool {
    match vector {
        [b'"', text @ .., b'"'] => {
            let are_blank = |letters: &[u8]| {
                let mut bytes = [0; 12];
                let floats = STANDARD
                    .decode_slice(letters, &mut bytes)
                    .map(|_| bytes.as_chunks().0);
                floats.is_ok_and(|floats| {
                    floats
                        .iter()
                        .all(|float| !f32::from_le_bytes(*float).is_normal())
                })
            };
            !text.is_empty() && text.chunks(16).all(are_blank)
        }
        [b'[', numbers @ .., b']'] => numbers
            .split(|&byte| byte == b',')
            .map(<[u8]>::trim_ascii)
            .all(|number| {
                let mut digits = number
                    .iter()
                    .take_while(|byte| !matches!(byte, b'e' | b'E'));
                matches!(number, b"null" | b"NaN")
                    || (!number.is_empty() && digits.all(|byte| b"0.-".contains(byte)))
            }),
        _ => false,
    }
}

/// For an answer that is stored whole.
pub fn has_blank_vector(shape: ItemShape, answer: &[u8]) -> bool {
    let mut vectors = Vectors::new(shape, Pool::new(usize::MAX).open(&Rc::default()));
    vectors.feed(answer);
    let has_gap = |vector: &[u8]| !vector.contains(&b'"') && vector.contains(&b'n');
    vectors
        .extracted()
        .iter()
        .any(|vector| is_blank(vector) || has_gap(vector))
}

/// Equal for vectors of one length in one spelling.
pub fn dimensions(vector: &[u8]) -> usize {
    let count = |wanted| memchr::memchr_iter(wanted, vector).count();
    match vector {
        // Some servers escape each slash.
        [b'"', ..] => vector.len() - count(b'\\'),
        _ => count(b',') + 1,
    }
}
