//! A request's inputs, each with a key of its own.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ragweir_protocol::{Digest, Hasher};
use serde_json::value::RawValue;

use crate::json::{Node, Seen, Testable, canonical};
use crate::outcome::Bypass;
use crate::policy::ItemShape;
use crate::pool::{Loan, Pool};
use crate::request::{Asked, Body};
use crate::tokens::Estimate;

const MOST_INPUTS: usize = 16_384;
/// They take `inputs` too, and give something other than a vector for each. To the first, two texts are one pair.
const TEI_OTHER_CALLS: [&str; 3] = ["/predict", "/embed_all", "/embed_sparse"];
/// Stored vectors are found by it, so what it is made of must not change.
const KEY_FORMAT: &str = "item 1";

pub struct Inputs {
    pub shape: ItemShape,
    /// The key of the request without its inputs. All vectors under it must be of one model.
    pub rest: Digest,
    /// In the order in which each first appears.
    pub distinct: Vec<Input>,
    /// For each of the request's inputs, its index in `distinct`.
    pub distinct_index: Vec<usize>,
    /// Until it is known what the backend gets. `None` also if there was no room for it.
    body: Cell<Option<(Vec<u8>, Loan)>>,
    /// For the vectors of the call's answer, once it is known that there is a call.
    pub room: Cell<Option<Loan>>,
}

pub struct Input {
    pub key: Digest,
    /// An estimate.
    pub tokens: u64,
    /// Its first position in the request.
    first: usize,
}

impl Inputs {
    /// `rest` is the key of the request without its inputs.
    pub fn split(
        asked: &Asked<'_>,
        shape: ItemShape,
        rest: &Digest,
        mut loan: Loan,
    ) -> Result<Self, Bypass> {
        let member = asked
            .tree()
            .and_then(|tree| tree.root().member(shape.input_member()));
        let (Some(nodes), Body::Whole(body)) = (member.and_then(each_input), asked.body) else {
            return Err(Bypass::BadInput);
        };
        let asks_otherwise = |call: &&str| {
            asked
                .path()
                .strip_suffix(b"/")
                .unwrap_or(asked.path())
                .ends_with(call.as_bytes())
        };
        if shape == ItemShape::Tei && TEI_OTHER_CALLS.iter().any(asks_otherwise) {
            return Err(Bypass::BadInput);
        }
        // Jina's models then read all the inputs as one text.
        let late_chunking = asked
            .tree()
            .and_then(|tree| tree.root().member("late_chunking"));
        if late_chunking.is_some_and(|wanted| wanted.is_filled()) {
            return Err(Bypass::WholeBatch);
        }
        let (salted, mut seen, mut distinct) = (
            Hasher::new(KEY_FORMAT).field(rest),
            BTreeMap::new(),
            Vec::new(),
        );
        let index = |(first, node): (usize, Node<'_>)| {
            let (mut estimate, mut spelled) = (Estimate::default(), Vec::new());
            let key = match node.seen() {
                Seen::Text(text) => {
                    estimate.add_whole(text.as_bytes());
                    salted.clone().field("text").field(text).finish()
                }
                _ => {
                    estimate.add_tokens(node.contents().count() as u64);
                    canonical(node, Vec::new(), &mut spelled);
                    salted.clone().field("tokens").field(spelled).finish()
                }
            };
            *seen.entry(key).or_insert_with(|| {
                distinct.push(Input {
                    key,
                    tokens: estimate.tokens().max(1),
                    first,
                });
                distinct.len() - 1
            })
        };
        let distinct_index = nodes.into_iter().enumerate().map(index).collect();
        Ok(Self {
            shape,
            rest: *rest,
            distinct,
            distinct_index,
            body: loan.grow(body.len()).then(|| (body.to_vec(), loan)).into(),
            room: Cell::new(None),
        })
    }

    /// The estimates of some of `distinct`.
    pub fn tokens<'a>(&'a self, wanted: &'a [usize]) -> impl Iterator<Item = u64> {
        wanted
            .iter()
            .filter_map(|&index| Some(self.distinct.get(index)?.tokens))
    }

    pub fn take_body(&self) -> Option<(Vec<u8>, Loan)> {
        self.body.take()
    }

    /// The request goes to the backend as it is, and nothing of its answer is kept.
    pub fn pass_through(&self) {
        self.body.take();
        self.room.set(Some(Pool::new(0).open(&Rc::default())));
    }

    /// The request's body with only some of `distinct`. Every byte that stays is as the client wrote it.
    pub fn narrow(&self, body: &[u8], wanted: &[usize]) -> Option<Vec<u8>> {
        let body = str::from_utf8(body).ok()?.trim_start_matches('\u{feff}');
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(body).ok()?;
        let list = members.get(self.shape.input_member())?.get();
        let all: Vec<&RawValue> = serde_json::from_str(list).ok()?;
        let spelled = |&index: &usize| Some(all.get(self.distinct.get(index)?.first)?.get());
        let kept = wanted
            .iter()
            .map(spelled)
            .collect::<Option<Vec<_>>>()?
            .join(",");
        let start = list.as_ptr().addr().checked_sub(body.as_ptr().addr())?;
        Some(
            [
                body.get(..start)?,
                "[",
                &kept,
                "]",
                body.get(start + list.len()..)?,
            ]
            .concat()
            .into_bytes(),
        )
    }
}

/// A text, a list of tokens, or a list of either kind.
fn each_input(member: Node<'_>) -> Option<Vec<Node<'_>>> {
    let is_text = |node: Node<'_>| matches!(node.seen(), Seen::Text(_));
    let is_list_of = |node: Node<'_>, is_element: &dyn Fn(Node<'_>) -> bool| {
        node.seen() == Seen::Array
            && node.contents().next().is_some()
            && node.contents().all(is_element)
    };
    let is_tokens =
        |node: Node<'_>| is_list_of(node, &|token| matches!(token.seen(), Seen::Number(_)));
    if is_text(member) || is_tokens(member) {
        return Some(vec![member]);
    }
    let is_batch = is_list_of(member, &is_text) || is_list_of(member, &is_tokens);
    (is_batch && member.contents().nth(MOST_INPUTS).is_none()).then(|| member.contents().collect())
}
